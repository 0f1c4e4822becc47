import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.function.Predicate;
import org.apache.avro.Schema;
import org.apache.avro.SchemaNormalization;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Asks for an allocation, waits until it is preempted, and confirms. It prints each decision about its ask.
 *
 * <p>Arguments: the brokers, the topics' prefix (such as {@code evenhand.default.}) and the schemas' directory.
 */
public class Producer {
    private static final String KEY = "train-0";

    private final Map<String, Schema> commands = new HashMap<>();
    private final Map<Long, BinaryMessageDecoder<GenericRecord>> decoders = new HashMap<>();
    private final Queue<GenericRecord> unread = new ArrayDeque<>();
    private final KafkaProducer<byte[], byte[]> producer;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final String prefix;

    public static void main(String[] arguments) throws Exception {
        new Producer(arguments[0], arguments[1], new File(arguments[2])).run();
    }

    Producer(String brokers, String prefix, File schemas) throws IOException {
        this.prefix = prefix;
        for (File file : new File(schemas, "commands").listFiles()) {
            Schema schema = new Schema.Parser().parse(file);
            commands.put(schema.getName(), schema);
        }
        for (File file : new File(schemas, "messages").listFiles()) {
            Schema schema = new Schema.Parser().parse(file);
            long fingerprint = SchemaNormalization.parsingFingerprint64(schema);
            decoders.put(fingerprint, new BinaryMessageDecoder<>(GenericData.get(), schema));
        }
        producer = new KafkaProducer<>(
            Map.of("bootstrap.servers", brokers), new ByteArraySerializer(), new ByteArraySerializer());
        consumer = new KafkaConsumer<>(
            Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed", "auto.offset.reset", "earliest"),
            new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(List.of(new TopicPartition(prefix + "decisions", 0)));
    }

    void run() throws Exception {
        send(command("SubmitApplication").set("applicationID", "java").set("user", "ann").set("queue", "root.borrower"));
        send(command("Ask").set("commandID", "java-1").set("applicationID", "java").set("allocationKey", KEY)
            .set("resource", Map.of("gpu", 8L, "vcore", 1500L)).set("tags", Map.of("image", "trainer")));
        GenericRecord allocation = await(decision -> decision.getSchema().getName().equals("Allocation"));
        GenericRecord request = await(decision -> decision.get("phase").toString().equals("REQUESTED"));
        send(command("Release").set("applicationID", "java").set("allocationKey", KEY).set("exitCode", 143)
            .set("allocationID", allocation.get("allocationID")).set("terminationType", request.get("terminationType")));
        await(decision -> decision.get("phase").toString().equals("DONE"));
        producer.close();
        consumer.close();
    }

    /** A field that is not set takes the schema's default. */
    GenericRecordBuilder command(String kind) {
        return new GenericRecordBuilder(commands.get(kind));
    }

    void send(GenericRecordBuilder builder) throws Exception {
        GenericRecord command = builder.build();
        ByteBuffer encoded = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), command.getSchema()).encode(command);
        producer.send(new ProducerRecord<>(prefix + "commands.workload", encoded.array())).get();
    }

    GenericRecord await(Predicate<GenericRecord> wanted) throws IOException {
        while (true) {
            while (unread.isEmpty()) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    long fingerprint = Long.reverseBytes(ByteBuffer.wrap(record.value()).getLong(2));
                    unread.add(decoders.get(fingerprint).decode(record.value()));
                }
            }
            GenericRecord decision = unread.remove();
            if (decision.hasField("allocationKey") && decision.get("allocationKey").toString().equals(KEY)
                    && wanted.test(decision)) {
                System.out.println(decision);
                return decision;
            }
        }
    }
}
