import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs a consumer in each group: {@code Members BROKERS TOPIC,... GROUP:PROTOCOL:ASSIGNOR...}.
 *
 * <p>They print {@code GROUP holds PARTITION...}, and {@code GROUP read PARTITION@OFFSET} once that
 * record is committed. They leave their groups on SIGTERM.
 */
public final class Members {
    private static final Map<String, String> CLASSES = Map.of(
            "range", "org.apache.kafka.clients.consumer.RangeAssignor",
            "cooperative-sticky", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
            "roundrobin", "org.apache.kafka.clients.consumer.RoundRobinAssignor");

    private static volatile boolean stopping;

    public static void main(String[] args) {
        for (int i = 2; i < args.length; i++) {
            String[] group = args[i].split(":");
            var settings = settings(args[0], group[0], group[1], group[2]);
            Thread member = new Thread(() -> consume(settings, List.of(args[1].split(","))));
            Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(member)));
            member.start();
        }
    }

    private static Map<String, Object> settings(
            String brokers, String group, String protocol, String assignor) {
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", brokers,
                "group.id", group,
                "group.protocol", protocol,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false));
        if (protocol.equals("classic")) {
            settings.put("partition.assignment.strategy", CLASSES.get(assignor));
            settings.put("heartbeat.interval.ms", 200);
        } else {
            settings.put("group.remote.assignor", assignor);
        }
        return settings;
    }

    private static void consume(Map<String, Object> settings, List<String> topics) {
        Object group = settings.get("group.id");
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(topics);
            Set<TopicPartition> held = Set.of();
            while (!stopping) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
                records.forEach(it -> System.out.println(
                        group + " read " + it.topic() + "-" + it.partition() + "@" + it.offset()));
                if (!held.equals(consumer.assignment())) {
                    held = Set.copyOf(consumer.assignment());
                    var names = held.stream().map(TopicPartition::toString).toList();
                    System.out.println(group + " holds " + String.join(" ", names));
                }
            }
        }
    }

    private static void stop(Thread member) {
        stopping = true;
        try {
            member.join();
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }
}
