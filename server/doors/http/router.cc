#include "server/doors/http/router.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/utf8.h"

namespace tensormill::http {
namespace {

constexpr int64_t kMaxQueryBodyBytes = 64 << 10;
constexpr int kWaitingThreads = 4;

absl::StatusOr<std::string> PercentDecoded(absl::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         absl::ascii_isxdigit(text[i + 1]) && absl::ascii_isxdigit(text[i + 2]);
    plain += escaped ? absl::HexStringToBytes(text.substr(i + 1, 2))[0] : text[i];
    if (escaped) i += 2;
  }
  if (service::IsUtf8(plain)) return plain;
  return Invalid("the URL has ", Quoted(plain), ", expected UTF-8");
}

// What the pattern's stars stand for, if the path fits. Only a ** at the end takes slashes.
std::optional<std::vector<std::string>> Fit(std::string_view pattern, std::string_view path) {
  std::vector<std::string> arguments;
  const bool takes_rest = pattern.ends_with("**");
  for (const char wanted : pattern.substr(0, pattern.size() - (takes_rest ? 2 : 0))) {
    const size_t bytes = wanted == '*' ? std::min(path.find('/'), path.size()) : 1;
    if (path.empty() || bytes == 0 || (wanted != '*' && wanted != path[0])) return std::nullopt;
    if (wanted == '*') arguments.emplace_back(path.substr(0, bytes));
    path.remove_prefix(bytes);
  }
  if (takes_rest) arguments.emplace_back(path);
  if (takes_rest || path.empty() || path == "/") return arguments;
  return std::nullopt;
}

absl::StatusOr<bool> IsCompressed(const Head& head) {
  const std::string coding =
      absl::AsciiStrToLower(std::string(head.Find("content-encoding").value_or("")));
  if (coding == "gzip" || coding == "x-gzip" || coding == "deflate") return true;
  if (coding.empty() || coding == "identity") return false;
  return Invalid("Content-Encoding is ", Quoted(coding), ", expected gzip, deflate or none");
}

absl::StatusOr<std::optional<int64_t>> BinaryOffset(const Head& head) {
  const auto text = head.Find("inference-header-content-length");
  int64_t offset = 0;
  if (!text) return std::nullopt;
  if (absl::SimpleAtoi(std::string(*text), &offset) && offset >= 0) return offset;
  return Invalid("Inference-Header-Content-Length is ", Quoted(*text),
                 ", expected a number of bytes");
}

absl::Status CheckOffset(std::optional<int64_t> offset, int64_t body_bytes) {
  if (offset <= body_bytes) return absl::OkStatus();
  return Invalid("Inference-Header-Content-Length is ", *offset, ", and the body has only ",
                 body_bytes, " bytes");
}

}  // namespace

absl::StatusOr<std::vector<std::pair<std::string, std::string>>> Call::Query() const {
  std::vector<std::pair<std::string, std::string>> query;
  const std::string& target = exchange->head.target;
  const size_t mark = target.find('?');
  if (mark == std::string::npos) return query;
  const std::string text = absl::StrReplaceAll(target.substr(mark + 1), {{"+", " "}});
  for (const absl::string_view part : absl::StrSplit(text, '&', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> halves =
        absl::StrSplit(part, absl::MaxSplits('=', 1));
    TM_ASSIGN_OR_RETURN(query.emplace_back().first, PercentDecoded(halves.first));
    TM_ASSIGN_OR_RETURN(query.back().second, PercentDecoded(halves.second));
  }
  return query;
}

Router::Router(service::Service& service, OriginGuard guard, int threads)
    : service_(service),
      guard_(std::move(guard)),
      large_bytes_(service.engine().admission().options().large_message_bytes),
      small_bodies_(threads, service.engine().admission().options()),
      large_bodies_(threads, service.engine().admission().options()),
      queries_(1, service.engine().admission().options()),
      waiters_(kWaitingThreads, service.engine().admission().options()) {}

std::variant<Response, Acceptance> Router::OnHead(const Head& head) {
  if (const absl::Status status = guard_.Check(head); !status.ok()) return Failure(status);
  const std::string_view path = std::string_view(head.target).substr(0, head.target.find('?'));
  const std::string_view method = head.method == "HEAD" ? std::string_view("GET") : head.method;
  std::vector<std::string> allowed;
  for (const Route& route : routes_) {
    std::optional<std::vector<std::string>> arguments = Fit(route.path, path);
    if (!arguments) continue;
    if (route.method == method) return Accept(head, route, *std::move(arguments));
    if (std::ranges::count(allowed, route.method) == 0) allowed.emplace_back(route.method);
  }
  if (allowed.empty()) {
    return Failure(absl::NotFoundError(
        absl::StrCat("the path ", Quoted(path),
                     " is unknown, expected /, /healthz, /v1/run, /v1/models/... or /v2/...")));
  }
  Response response = Failure(
      Invalid("the method is ", Quoted(method), ", expected ", absl::StrJoin(allowed, " or ")),
      405);
  response.headers = absl::StrCat("Allow: ", absl::StrJoin(allowed, ", "), "\r\n");
  return response;
}

std::variant<Response, Acceptance> Router::Accept(const Head& head, const Route& route,
                                                  std::vector<std::string> arguments) {
  if (const auto* open = std::get_if<Route::Open>(&route.handle)) return (*open)();
  const bool runs = std::holds_alternative<Route::Run>(route.handle);
  const int64_t max_bytes =
      runs ? service_.engine().admission().options().max_message_bytes : kMaxQueryBodyBytes;
  Call call{.pool = &service_.engine().stores().pool};
  bool is_compressed = false;
  bool is_plain = false;
  int code = 0;
  const absl::Status status = [&]() -> absl::Status {
    TM_RETURN_IF_ERROR(service_.Authenticate(head.Find("authorization")));
    if (head.body_bytes > max_bytes) {
      code = 413;
      if (runs) return service::PastMessageLimit(absl::StrCat(*head.body_bytes), max_bytes);
      return Invalid("the body has ", *head.body_bytes, " bytes, expected at most ", max_bytes);
    }
    for (const std::string& argument : arguments) {
      TM_ASSIGN_OR_RETURN(call.arguments.emplace_back(), PercentDecoded(argument));
    }
    TM_ASSIGN_OR_RETURN(is_compressed, IsCompressed(head));
    TM_ASSIGN_OR_RETURN(call.binary_offset, BinaryOffset(head));
    if (call.binary_offset && !route.path.ends_with("/infer"))
      return Invalid("Inference-Header-Content-Length is set, expected it only on KServe's infer");
    is_plain = !is_compressed && head.body_bytes;
    return is_plain ? CheckOffset(call.binary_offset, *head.body_bytes) : absl::OkStatus();
  }();
  // As with gRPC, the metrics count only calls that would have run.
  if (!status.ok() && runs)
    service_.RecordRefusal(status,
                           {.door = "http", .traceparent = head.Find("traceparent").value_or("")});
  if (!status.ok()) return Failure(status, code);
  const std::optional<int64_t> split = is_plain ? call.binary_offset : std::nullopt;
  return Acceptance{[this, &route, call = std::move(call), max_bytes,
                     is_compressed](const auto& exchange) mutable {
                      call.exchange = exchange;
                      exchange->is_compressed = is_compressed;
                      Dispatch(route, std::move(call), max_bytes);
                    },
                    max_bytes, split};
}

absl::Status Router::Unpack(const Call& call, int64_t max_body_bytes) {
  Exchange& exchange = *call.exchange;
  BufferPool& pool = service_.engine().stores().pool;
  if (exchange.is_compressed) {
    const std::string_view bytes = exchange.chunks ? exchange.chunks->view() : call.body();
    google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
    TM_ASSIGN_OR_RETURN(exchange.chunks, service::Inflate(stream, max_body_bytes, pool));
    exchange.body = {};
    exchange.is_compressed = false;
  }
  if (!exchange.chunks) return absl::OkStatus();
  const std::string_view bytes = exchange.chunks->view();
  TM_RETURN_IF_ERROR(CheckOffset(call.binary_offset, std::ssize(bytes)));
  const size_t split = call.binary_offset.value_or(bytes.size());
  TM_ASSIGN_OR_RETURN(exchange.body, pool.Copy(bytes.substr(0, split)));
  TM_ASSIGN_OR_RETURN(exchange.binary, pool.Copy(bytes.substr(split)));
  exchange.chunks.reset();
  return absl::OkStatus();
}

void Router::Dispatch(const Route& route, Call call, int64_t max_body_bytes) {
  // Each takes about a third of a millisecond at most: to parse, and to copy.
  constexpr int64_t kMaxQuickTextBytes = 16 << 10;
  constexpr int64_t kMaxQuickBinaryBytes = 4 << 20;
  const Exchange& exchange = *call.exchange;
  const auto* run = std::get_if<Route::Run>(&route.handle);
  if (run == nullptr)
    return Enqueue(route.waits ? waiters_ : queries_, route, std::move(call), max_body_bytes);
  const bool is_plain = !exchange.chunks && !exchange.is_compressed;
  const int64_t bytes = exchange.chunks ? std::ssize(exchange.chunks->view())
                                        : exchange.body.bytes() + exchange.binary.bytes();
  if (is_plain && bytes <= kMaxQuickBinaryBytes &&
      (exchange.body.bytes() <= kMaxQuickTextBytes || IsPictureFile(call.body()))) {
    return (*run)(call);
  }
  Enqueue(bytes < large_bytes_ ? small_bodies_ : large_bodies_, route, std::move(call),
          max_body_bytes);
}

void Router::Enqueue(Lane& lane, const Route& route, Call call, int64_t max_body_bytes) {
  const auto refuse = [this](const Call& refused, const absl::Status& status) {
    service_.RecordRefusal(status, refused.exchange->origin);
    refused.exchange->Respond(Failure(status));
  };
  if (lane.full()) return refuse(call, service_.engine().admission().QueueIsFull());
  const bool seems_small = &lane == &small_bodies_ && large_bytes_ < max_body_bytes;
  auto work = [=, this, &route, call = std::move(call)] {
    absl::Status status = call.StillWanted();
    if (status.ok()) status = Unpack(call, seems_small ? large_bytes_ : max_body_bytes);
    if (seems_small && absl::IsResourceExhausted(status) && call.exchange->is_compressed)
      return Enqueue(large_bodies_, route, call, max_body_bytes);
    if (!status.ok()) return refuse(call, status);
    if (const auto* run = std::get_if<Route::Run>(&route.handle)) return (*run)(call);
    absl::StatusOr<Response> response = std::get<Route::Query>(route.handle)(call);
    call.exchange->Respond(response.ok() ? *std::move(response) : Failure(response.status()));
  };
  lane.Submit({.run = [] {}, .then = std::move(work)}, false);
}

void Router::Submit(const Call& call, std::unique_ptr<service::Codec> codec,
                    std::function<void(const std::shared_ptr<Exchange>&)> respond) {
  Exchange& exchange = *call.exchange;
  exchange.body = {};
  exchange.binary = {};
  exchange.Accepted();
  service_.Submit(
      std::move(codec), exchange.origin, [](int64_t /*reply_bytes*/) {},
      [held = call.exchange, respond = std::move(respond)](const absl::Status& status,
                                                           const service::WireWriter& /*unused*/) {
        status.ok() ? respond(held) : held->Respond(Failure(status));
      });
}

}  // namespace tensormill::http
