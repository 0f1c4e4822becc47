# A GPU cluster of 64 GPUs, shared by two research teams, an inference service and everyone's experiments.
#
# Each team has a guarantee. It may borrow idle GPUs up to its max, and loses what it borrowed, by preemption,
# when a team below its guarantee has waited long enough.
#
#   evenhand config check examples/queues.yaml
#   evenhand dev --queues examples/queues.yaml
partitions:
  - name: default

    # With no nodesortpolicy, jobs are packed so that whole nodes stay free for 8-GPU jobs.

    # Rules are tried in order; the first that gives a queue which the user may use wins.
    placementrules:
      # The queue that the application names, as a full path such as root.research.vision.
      - name: provided
      # Otherwise a queue of the user's own, root.sandbox.<user>, made on demand and removed when empty.
      - name: user
        create: true
        parent: {name: fixed, value: root.sandbox}

    queues:
      - name: root
        # An ACL is "users groups", and holds for all queues beneath. The leading space means no users.
        adminacl: " platform"
        properties:
          # Whole gangs, backfill, and guarantees that no priority can defeat. Without it, YuniKorn's rules hold.
          scheduling.rules: evenhand
          # A preempted task has two minutes to save a checkpoint and confirm.
          preemption.grace: 2m
        queues:
          - name: inference
            submitacl: " serving"
            resources:
              # With max equal to the guarantee it never borrows, so it has nothing to lose.
              guaranteed: {gpu: 16}
              max: {gpu: 16}
            properties:
              priority.offset: "1000"  # It is served first,
              preemption.delay: 5s     # and takes back its GPUs quickly (the default is 30s).

          - name: research
            resources:
              # The children's guarantees must fit in this one. Their maxima may add up to anything.
              guaranteed: {gpu: 48}
            properties:
              # Inherited by both teams.
              preemption.delay: 1m       # Wait this long for GPUs to come free before taking any.
              preemption.minruntime: 5m  # Let every task get something done before it can be preempted.
              timelimit.default: 1d      # Limits let short jobs start early, and tell a waiting job when it will.
              timelimit.max: 1w
              fairshare.halflife: 7d     # Teams, and the people in them, that have used less lately go first.
            queues:
              - name: vision
                submitacl: " vision"
                resources:
                  guaranteed: {gpu: 32}
                  max: {gpu: 64}
              - name: speech
                submitacl: " speech"
                resources:
                  guaranteed: {gpu: 16}
                  max: {gpu: 48}
                limits:
                  - limit: no single person takes all that the team may borrow
                    users: ["*"]
                    maxresources: {gpu: 32}

          # No guarantee: experiments run on what is idle, and never preempt.
          - name: sandbox
            parent: true
            submitacl: "*"
            resources:
              max: {gpu: 16}
            # Each user's queue starts as a copy of this.
            childtemplate:
              maxapplications: 4
              resources:
                max: {gpu: 4, vcore: 32, memory: 256Gi}
              properties:
                application.sort.policy: fair
