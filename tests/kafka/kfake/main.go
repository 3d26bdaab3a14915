// Command kfake runs franz-go's fake cluster on loopback, with one broker for each port given.
package main

import (
	"log"
	"os"
	"strconv"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	var ports []int
	for _, arg := range os.Args[1:] {
		port, err := strconv.Atoi(arg)
		if err != nil {
			log.Fatal(err)
		}
		ports = append(ports, port)
	}
	_, err := kfake.NewCluster(
		kfake.Ports(ports...),
		kfake.WithLogger(kfake.BasicLogger(os.Stderr, kfake.LogLevelWarn)),
		// Members hear of a rebalance at their next heartbeat.
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "200"}),
	)
	if err != nil {
		log.Fatal(err)
	}
	select {}
}
