// Publishes a message of another type and then an order, in the envelope that weir-client reads.
//
//	publisher URL
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	connection, err := amqp.Dial(os.Args[1])
	check(err)
	channel, err := connection.Channel()
	check(err)
	for _, message := range [][2]string{{"PaymentFailed", `{"id": 6}`}, {"OrderCreated", `{"id": 7}`}} {
		check(channel.PublishWithContext(context.Background(), "", "$queue/orders", false, false, amqp.Publishing{
			ContentType:   "application/json",
			MessageId:     "order-7",
			CorrelationId: "request-1",
			Timestamp:     time.Unix(1800000000, 0),
			Headers:       amqp.Table{"message-type": message[0], "tenant": "acme"},
			Body:          []byte(message[1]),
		}))
	}
	check(connection.Close())
	fmt.Println("ready")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
