import java.io.FileInputStream;
import java.util.Properties;
import java.util.stream.Collectors;

/** Prints one line of JSON for each file: its properties, or null if Java refuses the file. */
class ShowProperties {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties properties = new Properties();
            try (FileInputStream stream = new FileInputStream(file)) {
                properties.load(stream);
                System.out.println(
                        properties.entrySet().stream()
                                .map(entry -> quote(entry.getKey()) + ":" + quote(entry.getValue()))
                                .collect(Collectors.joining(",", "{", "}")));
            } catch (IllegalArgumentException refused) {
                System.out.println("null");
            }
        }
    }

    static String quote(Object text) {
        return text.toString()
                .chars()
                .mapToObj(unit -> String.format("\\u%04x", unit))
                .collect(Collectors.joining("", "\"", "\""));
    }
}
