"""Publishes one job over TLS."""

from os import environ

from proton import Message, SSLDomain
from proton.utils import BlockingConnection

tls = SSLDomain(SSLDomain.MODE_CLIENT)
tls.set_trusted_ca_db(environ["SSL_CERT_FILE"])
tls.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
url = f"amqps://localhost:{environ['AMQPS']}"
connection = BlockingConnection(url, timeout=20, ssl_domain=tls, user="ann", password=environ["PASSWORD"])
connection.create_sender("$queue/jobs").send(Message(body="from Proton"))
connection.close()
