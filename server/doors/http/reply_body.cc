#include "server/doors/http/reply_body.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <type_traits>
#include <utility>

#include "absl/strings/escaping.h"
#include "kernels/core/convert.h"

namespace tensormill::http {
namespace {

// Base64 has no padding after a multiple of 3 bytes.
constexpr int64_t kPieceElements = 3 << 10;

template <typename Number>
void AppendNumber(Number number, std::string& text) {
  if constexpr (std::is_floating_point_v<Number>) {
    const char* special = nullptr;
    if (std::isnan(number)) special = R"("NaN")";
    if (std::isinf(number)) special = number > 0 ? R"("Infinity")" : R"("-Infinity")";
    if (number == 0 && std::signbit(number)) special = "-0.0";  // -0 would be read as an integer
    if (special != nullptr) return static_cast<void>(text += special);
  }
  if constexpr (std::is_same_v<Number, float>) {
    if (NeedsAllDigits(number)) return AppendNumber(double{number}, text);
  }
  char digits[32];
  text.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
}

void AppendElement(DType dtype, const void* data, int64_t index, std::string& text) {
  if (dtype == DType::kBool) {
    text += LoadAs<int64_t>(dtype, data, index) != 0 ? "true" : "false";
  } else if (dtype == DType::kFloat64) {
    AppendNumber(LoadAs<double>(dtype, data, index), text);
  } else if (IsFloat(dtype)) {
    AppendNumber(LoadAs<float>(dtype, data, index), text);
  } else if (IsSigned(dtype)) {
    AppendNumber(LoadAs<int64_t>(dtype, data, index), text);
  } else {
    AppendNumber(LoadAs<uint64_t>(dtype, data, index), text);
  }
}

}  // namespace

int64_t ReplyBody::Render(const Part& part, int64_t begin, std::string& text) {
  if (part.form == Form::kBase64) {
    const int64_t count = std::min(part.count - begin, 16 * kPieceElements);
    const int bytes = ElementBytes(part.dtype);
    text += absl::Base64Escape({reinterpret_cast<const char*>(part.block.data()) + begin * bytes,
                                static_cast<size_t>(count * bytes)});
    return begin + count;
  }
  const int64_t end = std::min(part.count, begin + kPieceElements);
  for (int64_t i = begin; i < end; ++i) {
    if (i > 0) text += ',';
    if (part.form == Form::kQuotedNumbers) text += '"';
    AppendElement(part.dtype, part.block.data(), i, text);
    if (part.form == Form::kQuotedNumbers) text += '"';
  }
  return end;
}

void ReplyBody::AppendText(std::string_view text) {
  if (parts_.empty() || parts_.back().count > 0) parts_.emplace_back();
  parts_.back().text += text;
}

void ReplyBody::AppendTensor(Block block, DType dtype, int64_t count, Form form) {
  AppendText("");
  Part part{"", std::move(block), dtype, count, form, count * ElementBytes(dtype)};
  if (form != Form::kBytes) {
    if (count <= kPieceElements) return static_cast<void>(Render(part, 0, parts_.back().text));
    part.tensor_bytes.reset();
  }
  part.text = std::move(parts_.back().text);
  parts_.back() = std::move(part);
}

std::optional<int64_t> ReplyBody::size() const {
  int64_t bytes = 0;
  for (const Part& part : parts_) {
    if (!part.tensor_bytes) return std::nullopt;
    bytes += std::ssize(part.text) + *part.tensor_bytes;
  }
  return bytes;
}

void ReplyBody::Measure() {
  for (Part& part : parts_) {
    if (part.tensor_bytes) continue;
    int64_t bytes = 0;
    for (int64_t next = 0; next < part.count; bytes += std::ssize(piece_)) {
      piece_.clear();
      next = Render(part, next, piece_);
    }
    part.tensor_bytes = bytes;
  }
}

void ReplyBody::Next(std::vector<std::string_view>& pieces) {
  for (bool rendered = false; !ended() && !rendered;) {
    const Part& part = parts_[next_part_];
    if (next_element_ == 0 && !part.text.empty()) pieces.emplace_back(part.text);
    if (part.form != Form::kBytes) {
      piece_.clear();
      next_element_ = Render(part, next_element_, piece_);
      pieces.emplace_back(piece_);
      rendered = true;
      if (next_element_ < part.count) return;
    } else if (part.count > 0) {
      pieces.emplace_back(reinterpret_cast<const char*>(part.block.data()),
                          part.count * ElementBytes(part.dtype));
    }
    ++next_part_;
    next_element_ = 0;
  }
}

}  // namespace tensormill::http
