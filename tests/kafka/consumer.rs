//! The consumer, beside Java and librdkafka.
