// Preloaded into a process that runs OneFlow 0.9.0, which has no interface that takes an edited Plan.
//
// OneFlow calls PlanUtil::PopulateOpAttribute once for each graph, after compiling its Plan and before starting it.
// This library stands in for that function. It sends the Plan to the socket that MEMPLAN_ONEFLOW_SOCKET names, parses
// the answer into the same object, and calls the real function. Each message is a 64-bit length and that many bytes.
//
// It is C, and finds OneFlow's functions by their mangled names, so that it needs neither OneFlow's headers nor a C++
// library that could clash with OneFlow's own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define POPULATE \
  "_ZN7oneflow8PlanUtil19PopulateOpAttributeEPNS_4PlanERKN6google8protobuf3MapIlNS_19OpAttributeRefTableEEE"
#define GIT_VERSION "_ZN7oneflow20GetOneFlowGitVersionEv"
#define BYTE_SIZE "_ZNK7oneflow4Plan12ByteSizeLongEv"
#define SERIALIZE "_ZNK6google8protobuf11MessageLite16SerializeToArrayEPvi"
#define PARSE "_ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi"
#define RELEASED_COMMIT "381b12c"

typedef void Populate(void* plan, const void* attributes);
typedef const char* GitVersion(void);
typedef size_t ByteSize(const void* plan);
typedef bool Serialize(const void* plan, void* data, int size);
typedef bool Parse(void* plan, const void* data, int size);

Populate populate __asm__(POPULATE);

// To go on with OneFlow's own Plan would let the user believe that ours had run.
static void require(bool holds, const char* problem) {
  if (!holds) {
    fprintf(stderr, "memplan stops this process: %s.\n", problem);
    _exit(2);
  }
}

static void* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  require(function, "it has loaded a OneFlow that is not the released 0.9.0");
  return function;
}

static int connect_to_planner(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char* path = getenv("MEMPLAN_ONEFLOW_SOCKET");
  require(path && strlen(path) < sizeof address.sun_path, "MEMPLAN_ONEFLOW_SOCKET names no socket");
  strcpy(address.sun_path, path);
  int planner = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  require(connect(planner, (struct sockaddr*)&address, sizeof address) == 0, "the planner cannot be reached");
  return planner;
}

static void transfer(int planner, void* data, size_t size, bool sends) {
  for (size_t done = 0; done < size;) {
    char* rest = (char*)data + done;
    ssize_t count = sends ? send(planner, rest, size - done, MSG_NOSIGNAL) : recv(planner, rest, size - done, 0);
    require(count > 0 || (count < 0 && errno == EINTR), "it was given no Plan to run");
    done += count > 0 ? (size_t)count : 0;
  }
}

static void* allocate(uint64_t size) {
  void* data = size <= INT_MAX ? malloc(size) : NULL;
  require(data, "the Plan is too large");
  return data;
}

void populate(void* plan, const void* attributes) {
  // Python loads OneFlow privately, so RTLD_NEXT would not find it. The caller's own library leads to all of it.
  Dl_info caller;
  void* oneflow =
      dladdr(__builtin_return_address(0), &caller) ? dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  require(oneflow, "OneFlow's library cannot be found");
  const char* commit = ((GitVersion*)find(oneflow, GIT_VERSION))();
  require(strcmp(commit, RELEASED_COMMIT) == 0, "it has loaded a OneFlow that is not the released 0.9.0");

  int planner = connect_to_planner();
  uint64_t size = ((ByteSize*)find(oneflow, BYTE_SIZE))(plan);
  void* data = allocate(size);
  require(((Serialize*)find(oneflow, SERIALIZE))(plan, data, (int)size), "OneFlow cannot serialise its Plan");
  transfer(planner, &size, sizeof size, true);
  transfer(planner, data, size, true);
  free(data);

  transfer(planner, &size, sizeof size, false);
  data = allocate(size);
  transfer(planner, data, size, false);
  require(((Parse*)find(oneflow, PARSE))(plan, data, (int)size), "OneFlow cannot parse the new Plan");
  free(data);
  close(planner);

  // `attributes` is a member of the Plan, so it now holds the new Plan's.
  ((Populate*)find(oneflow, POPULATE))(plan, attributes);
  dlclose(oneflow);
}
