import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The round trips that tests/integration/authentication/clients.rs describes, with the Java client. */
public final class Secured {
    private static final int COUNT = 300;

    public static void main(String[] arguments) throws Exception {
        for (int index = 1; index < arguments.length; index++) {
            var settings = new Properties();
            try (var file = Files.newBufferedReader(Path.of(arguments[index]))) {
                settings.load(file);
            }
            settings.put("fetch.max.wait.ms", "50");
            System.out.println(roundTrip(settings, new TopicPartition(arguments[0], index - 1)));
        }
    }

    private static String value(long number) {
        return String.format("%05d", number).repeat(1000);
    }

    private static int roundTrip(Properties settings, TopicPartition partition) {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int number = 0; number < COUNT; number++) {
                producer.send(new ProducerRecord<>(partition.topic(), partition.partition(), null, value(number)));
            }
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            int right = 0;
            while (consumer.position(partition) < COUNT) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    right += record.value().equals(value(record.offset())) ? 1 : 0;
                }
            }
            return right;
        }
    }
}
