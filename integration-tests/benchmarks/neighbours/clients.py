"""The few packets of MQTT and AMQP 0.9.1 that the neighbours send, and that `weir bench` cannot."""

import socket
import struct

from broker import HOST

# Small, so that a slow reader's backlog is in the broker and not in the kernel.
RECEIVE_BUFFER = 64 << 10
# The class and method ids of AMQP 0.9.1.
START, START_OK, TUNE, TUNE_OK, OPEN = (10, 10), (10, 11), (10, 30), (10, 31), (10, 40)
CHANNEL_OPEN, DECLARE, BIND = (20, 10), (50, 10), (50, 20)


def connect(port: int) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
    connection.settimeout(30)
    connection.connect((HOST, port))
    return connection


def read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        part = connection.recv(size - len(data))
        if not part:
            raise ConnectionError("the broker closed the connection")
        data += part
    return data


def packet(kind: int, body: bytes) -> bytes:
    header, length = bytearray([kind]), len(body)
    while length >= 128:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes(header) + bytes([length]) + body


def read_packet(connection: socket.socket) -> bytes:
    """The body of the next MQTT packet."""
    read(connection, 1)
    length, shift = 0, 0
    while True:
        (byte,) = read(connection, 1)
        length, shift = length | (byte & 127) << shift, shift + 7
        if byte < 128:
            return read(connection, length)


def text(value: str) -> bytes:
    return struct.pack(">H", len(value)) + value.encode()


def log_in_v5(port: int) -> socket.socket:
    connection = connect(port)
    connection.sendall(packet(0x10, text("MQTT") + b"\x05\x02\0\0\0" + text("")))
    read_packet(connection)
    return connection


def publish_packet_v5(topic: str, properties: dict[str, str], body: bytes, *, qos: int) -> bytes:
    """The user properties must take under 128 bytes."""
    encoded = b"".join(b"\x26" + text(name) + text(value) for name, value in properties.items())
    return packet(0x30 | qos << 1, text(topic) + b"\0\x01" * qos + bytes([len(encoded)]) + encoded + body)


def publish_v5(connection: socket.socket, topic: str, properties: dict[str, str], body: bytes = b"") -> None:
    """Publishes at QoS 1, and waits for a PUBACK that reports success."""
    connection.sendall(publish_packet_v5(topic, properties, body, qos=1))
    if (answer := read_packet(connection))[2:3] not in (b"", b"\0"):
        raise ConnectionError(f"the broker refused the publish: {answer!r}")


def ask(connection: socket.socket, kind: int, body: bytes, expected: bytes) -> None:
    """Sends an MQTT packet, and waits for its answer."""
    connection.sendall(packet(kind, body))
    if (answer := read(connection, len(expected))) != expected:
        raise ConnectionError(f"the broker answered {answer.hex()} in place of {expected.hex()}")


def log_in(port: int, client_id: str, *, persistent: bool) -> socket.socket:
    connection = connect(port)
    flags, keep_alive = 0 if persistent else 2, 0
    header = b"\0\x04MQTT\x04" + struct.pack(">BHH", flags, keep_alive, len(client_id))
    ask(connection, 0x10, header + client_id.encode(), b"\x20\x02\0\0")
    return connection


def subscribe(port: int, client_id: str, topic_filter: str, *, persistent: bool, qos: int) -> socket.socket:
    connection = log_in(port, client_id, persistent=persistent)
    body = struct.pack(">HH", 1, len(topic_filter)) + topic_filter.encode() + bytes([qos])
    ask(connection, 0x82, body, b"\x90\x03\0\x01" + bytes([qos]))
    return connection


def publish(connection: socket.socket, topic: str, body: bytes) -> None:
    """Publishes at QoS 1, and waits for the PUBACK."""
    ask(connection, 0x32, struct.pack(">H", len(topic)) + topic.encode() + b"\0\x01" + body, b"\x40\x02\0\x01")


def declare_queue(port: int, queue: str, binding_key: str, *, durable: bool) -> None:
    """Declares a queue, and binds it to amq.topic."""

    def short(text: str) -> bytes:
        return bytes([len(text)]) + text.encode()

    def send(channel: int, method: tuple[int, int], arguments: bytes) -> None:
        connection.sendall(struct.pack(">BHIHH", 1, channel, len(arguments) + 4, *method) + arguments + b"\xce")

    def expect(method: tuple[int, int]) -> bytes:
        _kind, _channel, size = struct.unpack(">BHI", read(connection, 7))
        payload = read(connection, size + 1)[:-1]
        if struct.unpack(">HH", payload[:4]) != method:
            raise ConnectionError(f"the broker answered {payload!r} in place of the method {method}")
        return payload[4:]

    def call(channel: int, method: tuple[int, int], arguments: bytes) -> None:
        send(channel, method, arguments)
        expect((method[0], method[1] + 1))

    reserved, login, empty_table = bytes(2), b"\0guest\0guest", bytes(4)
    no_options = bytes(1) + empty_table
    with connect(port) as connection:
        connection.sendall(b"AMQP\0\0\x09\x01")
        expect(START)
        send(0, START_OK, empty_table + short("PLAIN") + struct.pack(">I", len(login)) + login + short("en_US"))
        send(0, TUNE_OK, expect(TUNE))
        call(0, OPEN, short("/") + reserved)
        call(1, CHANNEL_OPEN, short(""))
        call(1, DECLARE, reserved + short(queue) + bytes([2 if durable else 0]) + empty_table)
        call(1, BIND, reserved + short(queue) + short("amq.topic") + short(binding_key) + no_options)
