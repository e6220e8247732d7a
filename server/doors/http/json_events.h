// RapidJSON's parser, within the server's limits. It is the only reader of JSON text here.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/deadline.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::http {

// What a request's reading may use.
struct JsonBudget {
  BufferPool& pool;
  Deadline deadline;
};

// As Python writes them, NaN and Infinity are numbers.
enum class JsonKind : uint8_t { kNull, kBool, kNumber, kString, kList, kObject, kKey, kEnd };

struct JsonEvent {
  JsonKind kind;          // kList and kObject begin one, and kEnd ends it
  int depth;              // how many lists and objects are around it
  size_t end;             // the offset after it
  std::string_view text;  // of a key, a string, a bool, or a number as it was written
  int64_t length = 0;     // of what has ended
};

// Reads the value that `text` begins with, and gives the offset after it.
absl::StatusOr<size_t> ReadJson(std::string_view text, const JsonBudget& budget,
                                absl::FunctionRef<absl::Status(const JsonEvent&)> visit);
// Refuses anything but white space after that offset.
absl::Status CheckJsonEnds(std::string_view text, size_t offset);

// Less a byte-order mark. Names what the body is instead, if that is plain to see.
absl::StatusOr<std::string_view> JsonText(std::string_view body);

template <typename Number>
bool ReadsWhole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

}  // namespace tensormill::http
