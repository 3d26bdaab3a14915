//! The producer, read back by Java and librdkafka.
