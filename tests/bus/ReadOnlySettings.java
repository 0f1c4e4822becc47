import java.util.List;
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses settings as a managed cluster does: one at a time by name, or without saying which. */
public class ReadOnlySettings implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        for (String key : List.of("min.insync.replicas", "unclean.leader.election.enable", "segment.bytes")) {
            if (request.configs().containsKey(key) && request.topic().startsWith("named.")) {
                throw new PolicyViolationException(key + " is read-only");
            }
            if (request.configs().containsKey(key) && request.topic().startsWith("terse.")) {
                throw new PolicyViolationException("Not allowed");
            }
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
