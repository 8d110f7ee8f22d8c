// The least that a broker can do: receive a batch, append it to a file, acknowledge it, and send it from the file.
//
// It inherits the file, the producer's socket and the consumer's socket, whose descriptors are its first three
// arguments. The fourth is the size of every batch. It ends when the producer closes its connection.

#include <err.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int count, char **arguments) {
  if (count != 5) errx(2, "usage: floor FILE PRODUCER CONSUMER BYTES");
  const int file = atoi(arguments[1]), producer = atoi(arguments[2]), consumer = atoi(arguments[3]);
  const ssize_t bytes = atol(arguments[4]);
  char *batch = malloc(bytes);
  if (!batch) err(1, "malloc");

  off_t written = 0, sent = 0;
  while (recv(producer, batch, bytes, MSG_WAITALL) == bytes) {
    if (write(file, batch, bytes) != bytes) err(1, "write");
    written += bytes;
    if (send(producer, "", 1, 0) != 1) err(1, "send");
    while (sent < written) {
      if (sendfile(consumer, file, &sent, written - sent) <= 0) err(1, "sendfile");
    }
  }
  return 0;
}
