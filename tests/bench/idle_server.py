"""The limit: a grpcio server that answers each upload and does nothing else."""

import asyncio
import sys
from pathlib import Path

import grpc

from hushgram_common.v1.collector_pb2 import Receipt
from hushgram_common.v1.collector_pb2_grpc import CollectorServicer, add_CollectorServicer_to_server


class Idle(CollectorServicer):
    async def UploadReports(self, _, call):
        accepted = Receipt(status=Receipt.ACCEPTED)
        while await call.read() is not grpc.aio.EOF:
            await call.write(accepted)


async def main(address, *pair):
    server = grpc.aio.server()
    add_CollectorServicer_to_server(Idle(), server)
    if pair:  # A key and its certificate.
        pems = tuple(Path(path).read_bytes() for path in pair)
        server.add_secure_port(address, grpc.ssl_server_credentials([pems]))
    else:
        server.add_insecure_port(address)
    await server.start()
    print("serving", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
