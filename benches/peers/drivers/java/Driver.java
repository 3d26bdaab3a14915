import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.security.Security;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's driver. */
public class Driver {
    static void produce(Properties properties, String topic) throws IOException {
        properties.put("linger.ms", "0");
        var producer = new KafkaProducer<>(properties, new StringSerializer(), new StringSerializer());
        var in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            try {
                long offset = producer.send(new ProducerRecord<>(topic, line)).get().offset();
                System.out.println("{\"offset\": " + offset + "}");
            } catch (Exception error) {
                System.out.println("{\"error\": \"" + error.getClass().getSimpleName() + "\"}");
            }
        }
    }

    /** Leaves every setting at its default, and waits for no record. */
    static void stream(Properties properties, String topic) {
        try (var producer = new KafkaProducer<>(properties, new StringSerializer(), new StringSerializer())) {
            var in = new BufferedReader(new InputStreamReader(System.in));
            in.lines().forEach(line -> producer.send(new ProducerRecord<>(topic, line)));
        }
    }

    static void consume(Properties properties, String topic) {
        var consumer = new KafkaConsumer<>(properties, new StringDeserializer(), new StringDeserializer());
        if (properties.containsKey("group.id")) {
            consumer.subscribe(List.of(topic));
        } else {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
        }
        while (true) {
            consumer.poll(Duration.ofSeconds(1)).forEach(record -> System.out.println(record.value()));
        }
    }

    public static void main(String[] args) throws IOException {
        var properties = new Properties();
        properties.put("bootstrap.servers", args[1]);
        if (args.length > 4) {
            properties.put("group.id", args[4]);
        } else if (args.length > 3) {
            properties.put("socket.connection.setup.timeout.ms", "1000");
            properties.put("socket.connection.setup.timeout.max.ms", "1000");
            properties.put("request.timeout.ms", "1000");
            Security.setProperty("networkaddress.cache.ttl", "1");
        }
        if (args[0].equals("produce")) {
            produce(properties, args[2]);
        } else if (args[0].equals("stream")) {
            stream(properties, args[2]);
        } else {
            consume(properties, args[2]);
        }
    }
}
