// A stream reader that reports each message on standard output, and commits the one whose body is "commit".
//
//	reader URL
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rabbitmq/amqp091-go"
)

func main() {
	connection, err := amqp091.Dial(os.Args[1])
	check(err)
	ch, err := connection.Channel()
	check(err)
	check(ch.Confirm(false))
	messages, err := ch.Consume("my-stream", "", false, false, false, false, amqp091.Table{
		"x-consumer-group": "readers",
		"x-stream-offset":  "first",
		"x-auto-commit":    false,
	})
	check(err)
	fmt.Println("ready")

	for message := range messages {
		offset := message.Headers["x-stream-offset"].(int64)
		check(message.Ack(false))
		if string(message.Body) == "commit" {
			command := amqp091.Publishing{Headers: amqp091.Table{"x-group-id": "readers", "x-offset": offset}}
			confirm, err := ch.PublishWithDeferredConfirmWithContext(
				context.Background(), "", "$queue/my-stream/$commit", false, false, command)
			check(err)
			if !confirm.Wait() {
				log.Fatal("the commit was refused")
			}
		}
		fmt.Printf("%s %d\n", message.Body, offset)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
