// A reply's body. A large tensor becomes text only piece by piece, as the caller reads it, so its
// JSON takes no memory and keeps no thread for long.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/dtype.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::http {

// Most readers go by way of a double. The shortest digits of the largest float are then out of
// range, and those of one other are rounded to its neighbour.
inline bool NeedsAllDigits(float number) {
  return std::abs(number) == FLT_MAX || std::abs(number) == 0x1.5c87fap-84F;
}

class ReplyBody {
 public:
  enum class Form : uint8_t {
    kBytes,
    kBase64,
    // With commas between them. NaN and the infinities are the strings that protobuf's JSON has.
    kNumbers,
    kQuotedNumbers,
  };

  ReplyBody() = default;
  explicit ReplyBody(std::string text) { parts_.push_back({.text = std::move(text)}); }

  void AppendText(std::string_view text);
  // Of its first `count` elements.
  void AppendTensor(Block block, DType dtype, int64_t count, Form form);

  // None while some text is still to be made, unless it has been measured.
  std::optional<int64_t> size() const;
  // Makes all the text once, only to count it.
  void Measure();

  // Adds the next pieces, which last until the next call. Nothing is added at the end.
  void Next(std::vector<std::string_view>& pieces);
  bool ended() const { return next_part_ == parts_.size(); }

 private:
  // Some text, and then a tensor.
  struct Part {
    std::string text;
    Block block;
    DType dtype = DType::kUInt8;
    int64_t count = 0;
    Form form = Form::kBytes;
    std::optional<int64_t> tensor_bytes = 0;
  };

  // Appends one piece, from element `begin`, and gives the element after it.
  static int64_t Render(const Part& part, int64_t begin, std::string& text);

  std::vector<Part> parts_;
  size_t next_part_ = 0;
  int64_t next_element_ = 0;
  std::string piece_;
};

}  // namespace tensormill::http
