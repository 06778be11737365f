// A worker that settles each job as its body says, and reports on standard output.
//
//	worker URL ADDRESS CONSUMER-TAG
package main

import (
	"fmt"
	"log"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	url, address, tag := os.Args[1], os.Args[2], os.Args[3]
	connection, err := amqp.Dial(url)
	check(err)
	channel, err := connection.Channel()
	check(err)
	check(channel.Qos(1, 0, false))
	jobs, err := channel.Consume(address, tag, false, false, false, false, amqp.Table{"x-consumer-group": "workers"})
	check(err)
	fmt.Println("ready")

	for job := range jobs {
		switch body := string(job.Body); {
		case body == "poison":
			check(job.Reject(false))
		case body == "flaky" && !job.Redelivered:
			check(job.Nack(false, true))
		default:
			check(job.Ack(false))
		}
		fmt.Printf("%s %s %s %d\n", job.Body, job.MessageId, job.Headers["group-id"], job.Headers["delivery-count"])
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
