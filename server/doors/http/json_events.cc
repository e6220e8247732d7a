#include "server/doors/http/json_events.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/rapidjson.h"
#include "server/service/utf8.h"

namespace tensormill::http {
namespace {

// For the parser's copy of the current string, which may be most of a body. The parser cannot be
// told of a failure, but may be left by an exception.
class PooledStack {
 public:
  PooledStack() = default;  // which the parser names, and does not use
  explicit PooledStack(BufferPool& pool) : pool_(&pool) {}

  void* Realloc(void* old, size_t old_bytes, size_t bytes) {
    absl::StatusOr<Block> larger = pool_->Take(static_cast<int64_t>(bytes));
    if (!larger.ok()) throw absl::BadStatusOrAccess(larger.status());
    if (old != nullptr) std::memcpy(larger->data(), old, old_bytes);
    block_ = *std::move(larger);
    return block_.data();
  }
  static void Free(void* /*data*/) {}

 private:
  BufferPool* pool_ = nullptr;
  Block block_;
};

class EventSource : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, EventSource> {
 public:
  EventSource(const rapidjson::MemoryStream& stream, const Deadline& deadline,
              absl::FunctionRef<absl::Status(const JsonEvent&)> visit)
      : stream_(stream), deadline_(deadline), visit_(visit) {}

  bool Null() { return Emit(JsonKind::kNull); }
  bool Bool(bool value) { return Emit(JsonKind::kBool, value ? "true" : "false"); }
  bool RawNumber(const char* text, unsigned bytes, bool /*copy*/) {
    return Emit(JsonKind::kNumber, {text, bytes});
  }
  bool String(const char* text, unsigned bytes, bool /*copy*/) {
    return CheckText({text, bytes}) && Emit(JsonKind::kString, {text, bytes});
  }
  bool Key(const char* text, unsigned bytes, bool /*copy*/) {
    return CheckText({text, bytes}) && Emit(JsonKind::kKey, {text, bytes});
  }
  bool StartArray() { return Emit(JsonKind::kList) && Deepen(); }
  bool StartObject() { return Emit(JsonKind::kObject) && Deepen(); }
  bool EndArray(unsigned length) { return --depth_, Emit(JsonKind::kEnd, {}, length); }
  bool EndObject(unsigned length) { return EndArray(length); }

  const absl::Status& status() const { return status_; }

 private:
  static constexpr int kMaxDepth = 32;

  bool Emit(JsonKind kind, std::string_view text = {}, int64_t length = 0) {
    status_ = visit_({kind, depth_, stream_.Tell(), text, length});
    if (++events_ % 65536 == 0) status_.Update(deadline_.Check());
    return status_.ok();
  }

  // The parser checks the bytes that it reads, but makes others of an escape from \udc00 to \udfff.
  bool CheckText(std::string_view text) {
    if (text.find('\xED') == std::string_view::npos || service::IsUtf8(text)) return true;
    status_ =
        Invalid("the string ", Quoted(text), " has half of a surrogate pair, expected Unicode");
    return false;
  }

  bool Deepen() {
    if (++depth_ > kMaxDepth) status_ = Invalid("the JSON is nested over ", kMaxDepth, " deep");
    return status_.ok();
  }

  const rapidjson::MemoryStream& stream_;
  const Deadline& deadline_;
  const absl::FunctionRef<absl::Status(const JsonEvent&)> visit_;
  int depth_ = 0;
  int64_t events_ = 0;
  absl::Status status_;
};

absl::Status Malformed(std::string_view text, size_t offset, const char* cause) {
  offset = std::min(offset, text.size());
  return Invalid("the JSON is malformed at line ",
                 1 + std::ranges::count(text.substr(0, offset), '\n'), ", before ",
                 Quoted(text.substr(offset, 20)), ": ", cause);
}

}  // namespace

absl::StatusOr<size_t> ReadJson(std::string_view text, const JsonBudget& budget,
                                absl::FunctionRef<absl::Status(const JsonEvent&)> visit) try {
  constexpr unsigned kFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseStopWhenDoneFlag |
                              rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseValidateEncodingFlag;
  rapidjson::MemoryStream stream(text.data(), text.size());
  EventSource source(stream, budget.deadline, visit);
  PooledStack stack(budget.pool);
  const rapidjson::ParseResult parsed =
      rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, PooledStack>(&stack)
          .Parse<kFlags>(stream, source);
  TM_RETURN_IF_ERROR(source.status());
  if (!parsed.IsError()) return stream.Tell();
  return Malformed(text, parsed.Offset(), GetParseError_En(parsed.Code()));
} catch (const absl::BadStatusOrAccess& no_memory) {
  return no_memory.status();
}

absl::Status CheckJsonEnds(std::string_view text, size_t offset) {
  const size_t more = text.find_first_not_of(" \t\r\n", offset);
  if (more == std::string_view::npos) return absl::OkStatus();
  return Malformed(text, more, "The value must not be followed by anything.");
}

absl::StatusOr<std::string_view> JsonText(std::string_view body) {
  using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)
  constexpr const char* kWide = "is UTF-16 or binary, expected JSON saved as UTF-8";
  constexpr const char* kPicture = "is a picture of another kind, expected JPEG or PNG";
  constexpr const char* kFile = "is a picture, which goes to /v2/models/NAME/infer; expected JSON";
  constexpr std::pair<std::string_view, const char*> kBeginnings[] = {
      {"\xFF\xFE", kWide},
      {"\xFE\xFF", kWide},
      {"\0"sv, kWide},
      {"{\0"sv, kWide},
      {"RIFF", kPicture},
      {"GIF8", kPicture},
      {"BM", kPicture},
      {"II*", kPicture},
      {"MM\0*"sv, kPicture},
      {"\xFF\xD8\xFF", kFile},
      {"\x89PNG", kFile},
      {"\x1F\x8B", "is compressed, expected Content-Encoding: gzip beside it"},
      {"--", "is a form, expected what curl's --data-binary sends"},
      {"'", "begins with a quote that the shell has left, expected JSON"},
  };
  for (const auto& [beginning, cause] : kBeginnings) {
    if (body.starts_with(beginning)) return Invalid("the body ", cause);
  }
  return body.substr(body.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace tensormill::http
