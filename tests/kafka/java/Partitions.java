import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** {@code Partitions BOOTSTRAP TOPIC}: sends each line as a key, and prints where it went. */
public final class Partitions {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var results = input.lines()
                    .map(key -> producer.send(new ProducerRecord<>(args[1], key, "java")))
                    .toList();
            for (var result : results) {
                System.out.println(result.get().partition());
            }
        }
    }
}
