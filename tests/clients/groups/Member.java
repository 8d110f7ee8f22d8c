package groups;

import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A group member that prints the partition and offset of each record until it is killed.
 *
 * <p>The arguments are a topic and the consumer's settings, as key=value.
 */
public final class Member {
  private Member() {}

  public static void main(String[] arguments) {
    var settings = new Properties();
    for (String setting : List.of(arguments).subList(1, arguments.length)) {
      String[] pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    var text = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, text, text)) {
      consumer.subscribe(List.of(arguments[0]));
      while (true) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          System.out.println(record.partition() + " " + record.offset());
        }
      }
    }
  }
}
