package org.apache.kafka.common.utils;

/** The file connectors of Kafka 4.3 ask this class for their version, and 4.4 has moved it. */
public final class AppInfoParser {
    public static String getVersion() {
        return "4.3.0";
    }
}
