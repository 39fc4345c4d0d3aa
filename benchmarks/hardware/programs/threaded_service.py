"""A server with a thread for each of its clients. All of them launch on the one default stream."""

import socket
import socketserver
import threading

import torch
from materials import DEVICE, ROWS, WIDTH, host_work, network, print_seconds_of, warm_up

CLIENTS = 2
model, batch = network(), torch.randn(ROWS, WIDTH)


def preprocess():
    host_work(10_000)
    return batch.to(DEVICE)


def infer(inputs):
    return model(inputs)


def postprocess(scores):
    return b"%d\n" % scores.argmax().item()


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        for _ in self.rfile:
            inputs = preprocess()
            scores = infer(inputs)
            reply = postprocess(scores)
            self.wfile.write(reply)


def ask(address, requests):
    with socket.create_connection(address) as connection, connection.makefile("rb") as replies:
        for _ in range(requests):
            connection.sendall(b"predict\n")
            int(replies.readline())


def run(passes):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        for _ in range(CLIENTS):
            threading.Thread(target=ask, args=(server.server_address, passes // CLIENTS)).start()
            server.handle_request()


warm_up(lambda: postprocess(infer(preprocess())))
if __name__ == "__main__":
    print_seconds_of(run)
