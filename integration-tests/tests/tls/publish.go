// Publishes one job over TLS. Go trusts the authority in SSL_CERT_FILE.
package main

import (
	"context"
	"log"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	connection, err := amqp.Dial(os.ExpandEnv("amqps://ann:$PASSWORD@localhost:$AMQPS/"))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		log.Fatal(err)
	}
	job := amqp.Publishing{Body: []byte("from Go")}
	if err := channel.PublishWithContext(context.Background(), "", "$queue/jobs", false, false, job); err != nil {
		log.Fatal(err)
	}
}
