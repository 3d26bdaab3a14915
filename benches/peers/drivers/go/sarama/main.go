// The sarama driver.
package main

import (
	"bufio"
	"fmt"
	"os"
	"time"

	"github.com/IBM/sarama"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func produce(servers []string, topic string, config *sarama.Config) {
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(servers, config)
	check(err)
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		_, offset, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(in.Text())})
		if err != nil {
			fmt.Printf("{\"error\": %q}\n", err.Error())
		} else {
			fmt.Printf("{\"offset\": %d}\n", offset)
		}
	}
}

func consume(servers []string, topic string, config *sarama.Config) {
	consumer, err := sarama.NewConsumer(servers, config)
	check(err)
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetNewest)
	check(err)
	for message := range partition.Messages() {
		fmt.Println(string(message.Value))
	}
}

func main() {
	config := sarama.NewConfig()
	if len(os.Args) > 4 {
		config.Net.DialTimeout = time.Second
		config.Net.ReadTimeout = time.Second
		config.Net.WriteTimeout = time.Second
		config.Consumer.Retry.Backoff = 100 * time.Millisecond
	}
	if os.Args[1] == "produce" {
		produce(os.Args[2:3], os.Args[3], config)
	} else {
		consume(os.Args[2:3], os.Args[3], config)
	}
}
