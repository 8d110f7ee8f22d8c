// The least that a broker can do for Produce and Fetch: receive a batch, number it, append it to a file, acknowledge
// it, and send it from that file. It checks nothing, keeps no index and never syncs.
//
// `floor serve FILE` takes kring's place under kring-loadgen, and reads `listeners` and `log.dirs` from FILE. It has
// one topic at a time, one consumer for each partition, and one old version of each request.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

enum { PRODUCE = 0, FETCH = 1, LIST_OFFSETS = 2, METADATA = 3, API_VERSIONS = 18 };
enum { CREATE_TOPICS = 19, DELETE_TOPICS = 20, INIT_PRODUCER_ID = 22 };
static const int16_t SERVED[][2] = {{PRODUCE, 3},      {FETCH, 4},         {LIST_OFFSETS, 1},  {METADATA, 4},
                                    {API_VERSIONS, 0}, {CREATE_TOPICS, 2}, {DELETE_TOPICS, 1}, {INIT_PRODUCER_ID, 0}};
enum { BROKER_ID = 1, MAX_PARTITIONS = 1024, MAX_CONNECTIONS = 1024 };
enum { REQUEST_BYTES = 2 << 20, COPIED_BYTES = 8 << 10, REPLY_BYTES = MAX_PARTITIONS * (COPIED_BYTES + 64) };
enum { BATCH_HEADER_BYTES = 61, RECORD_COUNT_AT = 57 };
// As in the scenario `bulk`.
static const off_t RETAINED_BYTES = 512 << 20, SEGMENT_BYTES = 256 << 20;

struct partition {
  int file;
  off_t deleted_bytes, sent_bytes, bytes;
  int64_t sent_offset, end_offset;
};

struct connection {
  int socket;
  size_t filled;
  // A Fetch that waits for records stays at the start of `input` until this time.
  int64_t fetch_deadline_ms;
  char input[REQUEST_BYTES];
};

// The unread part of a request.
struct cursor {
  char *at, *end;
};

static char log_dir[4096], reply[REPLY_BYTES], *reply_end;
static int port, partition_count, waiting_count;
static struct partition partitions[MAX_PARTITIONS];
static struct connection *waiting[MAX_CONNECTIONS];

static char *skip(struct cursor *request, int64_t bytes) {
  if (bytes > request->end - request->at) errx(1, "a request is cut short");
  char *start = request->at;
  request->at += bytes > 0 ? bytes : 0;
  return start;
}

static int64_t get(struct cursor *request, int bytes) {
  uint64_t value = 0;
  memcpy(&value, skip(request, bytes), bytes);
  return (int64_t)be64toh(value) >> (64 - 8 * bytes);
}

static void put_bytes(const void *bytes, size_t count) {
  if (count > (size_t)(reply + REPLY_BYTES - reply_end)) errx(1, "a reply is too long");
  reply_end = mempcpy(reply_end, bytes, count);
}

static void put(int64_t value, int bytes) {
  const uint64_t big_endian = htobe64((uint64_t)value << (64 - 8 * bytes));
  put_bytes(&big_endian, bytes);
}

static int64_t echo(struct cursor *request, int bytes) {
  const int64_t value = get(request, bytes);
  put(value, bytes);
  return value;
}

// Copies the count of topics, and the name of the only one. Says whether there is one.
static bool echo_topic(struct cursor *request) {
  const int64_t topics = echo(request, 4);
  if (topics < 0 || topics > 1) errx(1, "the floor has one topic");
  const int64_t length = topics ? echo(request, 2) : 0;
  put_bytes(skip(request, length), length);
  return topics;
}

static struct partition *partition_at(int64_t index) {
  if (index < 0 || index >= partition_count) errx(1, "there is no partition %ld", index);
  return &partitions[index];
}

static int64_t now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// A send that fails shows in the connection's next receive.
static void flush(int socket, int flags) {
  send(socket, reply, reply_end - reply, flags);
  reply_end = reply;
}

static void set_length(int64_t length) {
  const uint32_t big_endian = htonl(length);
  memcpy(reply, &big_endian, 4);
}

static void append(struct partition *log, char *batch, int64_t bytes) {
  if (bytes < BATCH_HEADER_BYTES) errx(1, "a batch is cut short");
  const uint64_t base_offset = htobe64(log->end_offset);
  memcpy(batch, &base_offset, 8);
  if (write(log->file, batch, bytes) != bytes) err(1, "write");
  log->bytes += bytes;
  log->end_offset += get(&(struct cursor){batch + RECORD_COUNT_AT, batch + bytes}, 4);
  if (log->bytes - log->deleted_bytes >= RETAINED_BYTES + SEGMENT_BYTES) {
    const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (fallocate(log->file, mode, log->deleted_bytes, SEGMENT_BYTES)) err(1, "fallocate");
    log->deleted_bytes += SEGMENT_BYTES;
  }
}

static void produce(struct cursor *request) {
  skip(request, get(request, 2));  // transactional id
  skip(request, 2 + 4);            // acks, timeout
  for (int64_t left = echo_topic(request) ? echo(request, 4) : 0; left > 0; left--) {
    struct partition *log = partition_at(echo(request, 4));
    put(0, 2), put(log->end_offset, 8), put(-1, 8);  // error, base offset, append time
    const int64_t bytes = get(request, 4);
    append(log, skip(request, bytes), bytes);
  }
  put(0, 4);  // throttle time
}

// Sends all that the consumer has not had, unless that is nothing and it can wait. Says whether it has answered.
static bool fetch(struct connection *from, struct cursor *request) {
  skip(request, 4);  // replica
  const int64_t wait_ms = get(request, 4);
  skip(request, 4 + 4 + 1);  // least and most bytes, isolation level
  put(0, 4);                 // throttle time
  const int64_t count = echo_topic(request) ? get(request, 4) : 0;
  if (count < 1 || count > partition_count) errx(1, "a Fetch has %ld partitions", count);
  struct partition *ready[MAX_PARTITIONS];
  int64_t ready_count = 0, length = reply_end - reply;
  for (int64_t left = count; left > 0; left--) {
    struct partition *log = partition_at(get(request, 4));
    if (get(request, 8) != log->sent_offset) errx(1, "a consumer does not follow the log");
    skip(request, 4);  // most bytes
    if (log->sent_bytes == log->bytes) continue;
    ready[ready_count++] = log;
    length += 4 + 2 + 8 + 8 + 4 + 4 + log->bytes - log->sent_bytes;
  }
  if (!ready_count && !from->fetch_deadline_ms) from->fetch_deadline_ms = now_ms() + wait_ms;
  if (!ready_count && now_ms() < from->fetch_deadline_ms) return false;
  from->fetch_deadline_ms = 0;
  set_length(length);
  put(ready_count, 4);
  for (int64_t index = 0; index < ready_count; index++) {
    struct partition *log = ready[index];
    const off_t bytes = log->bytes - log->sent_bytes;
    // index, error, high watermark, last stable offset, aborted transactions, records
    put(log - partitions, 4), put(0, 2), put(log->end_offset, 8), put(log->end_offset, 8), put(0, 4), put(bytes, 4);
    if (bytes <= COPIED_BYTES) {
      if (pread(log->file, reply_end, bytes, log->sent_bytes) != bytes) err(1, "read");
      reply_end += bytes;
    } else {
      flush(from->socket, MSG_MORE);
      while (log->sent_bytes < log->bytes) {
        if (sendfile(from->socket, log->file, &log->sent_bytes, log->bytes - log->sent_bytes) <= 0) break;
      }
    }
    log->sent_bytes = log->bytes, log->sent_offset = log->end_offset;
  }
  if (reply_end > reply) flush(from->socket, 0);
  return true;
}

static void list_offsets(struct cursor *request) {
  skip(request, 4);  // replica
  for (int64_t left = echo_topic(request) ? echo(request, 4) : 0; left > 0; left--) {
    const struct partition *log = partition_at(echo(request, 4));
    put(0, 2), put(-1, 8), put(get(request, 8) == -1 ? log->end_offset : 0, 8);  // error, time, offset
  }
}

static void metadata(struct cursor *request) {
  put(0, 4);  // throttle time
  put(1, 4), put(BROKER_ID, 4), put(9, 2), put_bytes("127.0.0.1", 9), put(port, 4), put(-1, 2);
  put(-1, 2), put(BROKER_ID, 4);  // cluster, controller
  const bool is_asked = get(request, 4) > 0;
  put(is_asked, 4);
  if (!is_asked) return;
  put(0, 2);  // error
  const int64_t length = echo(request, 2);
  put_bytes(skip(request, length), length), put(false, 1), put(partition_count, 4);
  for (int index = 0; index < partition_count; index++) {
    // error, index, leader, replicas, ISR
    put(0, 2), put(index, 4), put(BROKER_ID, 4), put(1, 4), put(BROKER_ID, 4), put(1, 4), put(BROKER_ID, 4);
  }
}

// Waiting fetches would outlive their partitions, so they are left unanswered.
static void resize_topic(int64_t count) {
  if (count > MAX_PARTITIONS) errx(1, "a topic may have %d partitions", MAX_PARTITIONS);
  waiting_count = 0;
  while (partition_count) close(partitions[--partition_count].file);
  while (partition_count < count) {
    const int file = open(log_dir, O_TMPFILE | O_RDWR, 0600);
    if (file < 0) err(1, "%s", log_dir);
    partitions[partition_count++] = (struct partition){.file = file};
  }
}

// Says whether it has answered.
static bool answer(struct connection *from, struct cursor request) {
  static int64_t producer_id;
  const int64_t key = get(&request, 2);
  skip(&request, 2);  // version
  reply_end = reply + 4;
  echo(&request, 4);                 // correlation id
  skip(&request, get(&request, 2));  // client id
  switch (key) {
    case FETCH: return fetch(from, &request);
    case PRODUCE: produce(&request); break;
    case LIST_OFFSETS: list_offsets(&request); break;
    case METADATA: metadata(&request); break;
    case INIT_PRODUCER_ID: put(0, 4), put(0, 2), put(producer_id++, 8), put(0, 2); break;
    case CREATE_TOPICS: put(0, 4), echo_topic(&request), resize_topic(get(&request, 4)), put(0, 2), put(-1, 2); break;
    case DELETE_TOPICS: put(0, 4), echo_topic(&request), resize_topic(0), put(0, 2); break;
    case API_VERSIONS:
      put(0, 2), put(sizeof SERVED / sizeof *SERVED, 4);
      for (size_t api = 0; api < sizeof SERVED / sizeof *SERVED; api++) {
        put(SERVED[api][0], 2), put(SERVED[api][1], 2), put(SERVED[api][1], 2);
      }
      break;
    default: errx(1, "API %ld is not served", key);
  }
  set_length(reply_end - reply - 4);
  flush(from->socket, 0);
  return true;
}

// Answers the whole requests that have arrived, up to a Fetch that must wait. Says whether one does.
static bool serve(struct connection *from) {
  struct cursor input = {from->input, from->input + from->filled};
  bool waits = false;
  while (!waits && input.end - input.at >= 4) {
    struct cursor request = input;
    const int64_t length = get(&request, 4);
    if (length < 0 || length > REQUEST_BYTES - 4) errx(1, "a request has %ld bytes", length);
    if (length > request.end - request.at) break;
    request.end = request.at + length;
    waits = !answer(from, request);
    if (!waits) input.at = request.end;
  }
  from->filled = input.end - input.at;
  if (input.at > from->input) memmove(from->input, input.at, from->filled);
  return waits;
}

static void stop_waiting(const struct connection *connection) {
  for (int index = 0; index < waiting_count; index++) {
    if (waiting[index] == connection) waiting[index] = waiting[--waiting_count];
  }
}

static void receive(struct connection *from) {
  stop_waiting(from);
  const ssize_t received = recv(from->socket, from->input + from->filled, REQUEST_BYTES - from->filled, 0);
  if (received <= 0) {
    close(from->socket), free(from);
    return;
  }
  from->filled += received;
  if (!serve(from)) return;
  if (waiting_count == MAX_CONNECTIONS) errx(1, "too many consumers");
  waiting[waiting_count++] = from;
}

static void watch(int poller, int socket, struct connection *connection) {
  if (epoll_ctl(poller, EPOLL_CTL_ADD, socket, &(struct epoll_event){EPOLLIN, {connection}})) err(1, "epoll_ctl");
}

static void admit(int poller, int listener) {
  struct connection *connection = calloc(1, sizeof *connection);
  if (!connection || (connection->socket = accept(listener, NULL, NULL)) < 0) err(1, "accept");
  setsockopt(connection->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  watch(poller, connection->socket, connection);
}

static void read_settings(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) err(1, "%s", path);
  for (char line[sizeof log_dir]; fgets(line, sizeof line, file);) {
    if (!strncmp(line, "listeners=", 10) && strchr(line, ':')) port = atoi(strrchr(line, ':') + 1);
    sscanf(line, "log.dirs=%[^\n]", log_dir);
  }
  fclose(file);
}

int main(int count, char **arguments) {
  if (count != 3) errx(2, "usage: floor serve FILE");
  read_settings(arguments[2]);
  signal(SIGPIPE, SIG_IGN);
  const struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
  const int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0);
  if (bind(listener, (const struct sockaddr *)&address, sizeof address)) err(1, "bind");
  if (listen(listener, SOMAXCONN)) err(1, "listen");
  watch(poller, listener, NULL);
  for (struct epoll_event events[64];;) {
    const int ready = epoll_wait(poller, events, 64, waiting_count ? 100 : -1);
    for (int index = 0; index < ready; index++) {
      events[index].data.ptr ? receive(events[index].data.ptr) : admit(poller, listener);
    }
    for (int index = waiting_count; index--;) {
      if (!serve(waiting[index])) waiting[index] = waiting[--waiting_count];
    }
  }
}
