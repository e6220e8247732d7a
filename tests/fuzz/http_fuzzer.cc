// Any bytes on an HTTP connection, through the real transport, routes and JSON.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>

#include "google/protobuf/stubs/logging.h"
#include "server/doors/http/door.h"
#include "server/doors/http/rapidjson.h"
#include "tests/fuzz/small_server.h"
#include "tests/server/scratch_directory.h"

namespace tensormill::fuzz {
namespace {

constexpr const char* kPipeline = R"(format_version: 2
  inputs { name: "file" dtype: UINT8 shape: -1 }
  inputs { name: "level" dtype: UINT8 default_value { fill {} } }
  steps { inputs: "file" outputs: "grey" decode { target: GRAY } }
  steps { inputs: ["grey", "level"] outputs: "mask" map { op: GREATER } }
  outputs { name: "mask" dtype: BOOL shape: [-1, -1] })";

struct HttpServer {
  HttpServer() {
    models.Write("bright.txtpb", kPipeline);
    Require(small.service.reloader().Start().ok(), "the pipeline loads");
  }

  ScratchDirectory models;
  SmallServer small{{.models = {models.path()}}, {.max_message_bytes = 1 << 20}};
  service::kserve::KServe kserve{small.service};
  std::unique_ptr<http::Server> server =
      *http::Server::Open(small.service, http::MakeDoorHandler(small.service, kserve, {}, 1), {});
};

// A mutation would rarely keep a body's length right.
std::string WithHead(std::string_view input) {
  const size_t end = input.find('\n');
  if (!input.starts_with('/') || end == std::string_view::npos) return std::string(input);
  const std::string body(input.substr(end + 1));
  return absl::StrCat("POST ", std::string(input.substr(0, end)),
                      " HTTP/1.0\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static HttpServer http;
  const google::protobuf::LogSilencer quiet;
  const std::string request = WithHead({data, size});
  int ends[2];
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "there are sockets");
  const File caller(ends[0]);
  Require(write(ends[0], request.data(), request.size()) == std::ssize(request), "it is sent");
  shutdown(ends[0], SHUT_WR);
  http.server->Adopt(ends[1]);

  std::string replies;
  for (ssize_t bytes = 1; bytes > 0;) {
    // The caller has left, so this cancels a request that takes long.
    for (pollfd ready{ends[0], POLLIN}; poll(&ready, 1, 50) <= 0;) http.server->Tick();
    char piece[1 << 16];
    bytes = read(ends[0], piece, sizeof(piece));
    replies.append(piece, std::max<ssize_t>(bytes, 0));
  }
  Require(replies.empty() || replies.starts_with("HTTP/1.1 "), "the reply is HTTP");
  const size_t head_bytes = replies.find("\r\n\r\n");
  if (request.size() != size && replies.find("application/json") < head_bytes &&
      replies.find("Connection: close") < head_bytes) {
    // TensorFlow Serving's JSON has NaN as a number.
    constexpr unsigned kStrict =
        rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNanAndInfFlag;
    rapidjson::StringStream text(replies.c_str() + head_bytes);
    rapidjson::BaseReaderHandler<> ignored;
    Require(!rapidjson::Reader().Parse<kStrict>(text, ignored).IsError(), "the reply is JSON");
  }
  // A connection frees its body a moment after it has closed its socket.
  const Stores& stores = http.small.engine.stores();
  for (const auto start = Clock::now(); SecondsSince(start) < 10; sched_yield()) {
    if (stores.pool.usage().used_bytes <= stores.residents.bytes()) break;
  }
  http.small.RequireNothingLeft();
  return 0;
}

}  // namespace tensormill::fuzz
