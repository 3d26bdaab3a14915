import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes what the consumer's tests read: {@code Writer BROKERS TOPIC CODEC...}.
 *
 * <p>Each codec gets an aborted transaction and then a committed one, of three records each.
 */
public final class Writer {
    public static void main(String[] args) {
        for (int i = 2; i < args.length; i++) {
            Map<String, Object> settings = Map.of(
                    "bootstrap.servers", args[0],
                    "compression.type", args[i],
                    "transactional.id", args[1]);
            var text = new StringSerializer();
            try (var producer = new KafkaProducer<>(settings, text, text)) {
                producer.initTransactions();
                write(producer, args[1], args[i], "aborted");
                producer.abortTransaction();
                write(producer, args[1], args[i], "committed");
                producer.commitTransaction();
            }
        }
    }

    private static void write(
            KafkaProducer<String, String> producer, String topic, String codec, String fate) {
        producer.beginTransaction();
        for (int i = 0; i < 3; i++) {
            var record = new ProducerRecord<>(topic, 0, null, codec, fate + " " + i);
            record.headers().add("twice", new byte[] {1}).add("twice", null);
            producer.send(record);
        }
        producer.flush();
    }
}
