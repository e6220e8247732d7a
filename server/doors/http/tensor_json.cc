#include "server/doors/http/tensor_json.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::http {
namespace {

class ElementReader {
 public:
  // With null `data`, the elements are only counted.
  ElementReader(const TensorType& type, const std::string& name, std::byte* data, bool null_is_nan)
      : type_(type), name_(name), data_(data), null_is_nan_(null_is_nan) {}

  absl::Status Add(const JsonEvent& event) {
    switch (event.kind) {
      case JsonKind::kList:
        if (event.depth == std::max(type_.rank(), 1) || event.depth == leaf_depth_)
          return WrongNesting();
        return absl::OkStatus();
      case JsonKind::kEnd:
        return EndList(event.depth, event.length);
      case JsonKind::kBool:
        return AddNumber(event.text == "true" ? "1" : "0", event.depth);
      // Protobuf's JSON, and so the replies here, have some numbers as strings.
      case JsonKind::kString:
      case JsonKind::kNumber:
        return AddNumber(event.text, event.depth);
      default:
        if (event.kind == JsonKind::kNull && null_is_nan_) return AddNumber("NaN", event.depth);
        return Invalid(name_, "[", count_, "] is null or an object, expected a number");
    }
  }

  absl::Status Finish() const {
    if (count_ == capacity_) return absl::OkStatus();
    return Invalid(name_, " has ", count_, " numbers, expected ", capacity_, " for ",
                   ToString(type_));
  }

 private:
  absl::Status WrongNesting() const {
    return Invalid(name_, " is not nested as the shape ", ToString(type_.shape),
                   " is, expected that or a flat list");
  }

  // The innermost lists may each hold several axes, as a flat list holds all.
  absl::Status EndList(int axis, int64_t length) {
    if (leaf_depth_ < 0) leaf_depth_ = axis + 1;
    if (leaf_depth_ == 1) return absl::OkStatus();
    int64_t expected = type_.shape[axis];
    for (int i = axis + 1; axis + 1 == leaf_depth_ && i < type_.rank(); ++i)
      expected *= type_.shape[i];
    return length == expected ? absl::OkStatus() : WrongNesting();
  }

  absl::Status AddNumber(std::string_view text, int depth) {
    if (leaf_depth_ < 0) leaf_depth_ = depth;
    if (depth != leaf_depth_) return WrongNesting();
    if (data_ == nullptr || count_ >= capacity_ || Store(text)) return ++count_, absl::OkStatus();
    const DType dtype = type_.dtype;
    return Invalid(name_, "[", count_, "] is ", Quoted(text), ", expected ",
                   IsFloat(dtype) ? "a number in range"
                                  : absl::StrCat("a whole number in [", IntegerMin(dtype), ", ",
                                                 IntegerMax(dtype), "]"),
                   " for ", DTypeName(dtype));
  }

  bool Store(std::string_view text) {
    const DType dtype = type_.dtype;
    const auto store = [&](auto number) { return StoreAs(dtype, data_, count_, number), true; };
    const auto store_integer = [&](auto number) {
      return std::cmp_greater_equal(number, IntegerMin(dtype)) &&
             std::cmp_less_equal(number, IntegerMax(dtype)) && store(number);
    };
    if (float number = 0; dtype == DType::kFloat32 && ReadsWhole(text, number))
      return store(number);
    if (!IsFloat(dtype)) {
      if (int64_t number = 0; ReadsWhole(text, number)) return store_integer(number);
      if (uint64_t number = 0; ReadsWhole(text, number)) return store_integer(number);
    }
    double number = 0;
    if (!ReadsWhole(text, number)) return false;
    if (!IsFloat(dtype)) {
      return std::abs(number) < 0x1p53 && number == std::floor(number) &&
             store_integer(static_cast<int64_t>(number));
    }
    return store(number) && std::isinf(LoadAs<double>(dtype, data_, count_)) == std::isinf(number);
  }

  const TensorType& type_;
  const std::string& name_;
  std::byte* const data_;
  const bool null_is_nan_;
  const int64_t capacity_ = type_.count();
  int64_t count_ = 0;
  int leaf_depth_ = -1;
};

// Abseil decodes into a string, so this gives it a little at a time.
absl::StatusOr<Block> DecodeBase64(std::string_view text, const std::string& name,
                                   const JsonBudget& budget) {
  const auto is_digit = [](char c) { return !absl::ascii_isspace(c); };
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  TM_ASSIGN_OR_RETURN(Block block, budget.pool.Take(std::ranges::count_if(text, is_digit) * 3 / 4));
  std::string digits;
  std::string bytes;
  for (std::byte* end = block.data(); !text.empty(); end += bytes.size()) {
    constexpr size_t kPieceDigits = 64 << 10;
    for (digits.clear(); !text.empty() && digits.size() < kPieceDigits; text.remove_prefix(1)) {
      const char c = text.front();
      if (is_digit(c)) digits += c == '-' ? '+' : c == '_' ? '/' : c;
    }
    if (!absl::Base64Unescape(digits, &bytes) || bytes.size() != digits.size() * 3 / 4)
      return Invalid(name, " has ", Quoted(digits), ", expected Base64");
    TM_RETURN_IF_ERROR(budget.deadline.Check());
    std::ranges::copy(bytes, reinterpret_cast<char*>(end));
  }
  return block;
}

}  // namespace

absl::StatusOr<Block> ParseElements(std::string_view text, const TensorType& type,
                                    const std::string& name, const JsonBudget& budget,
                                    bool null_is_nan) {
  TM_RETURN_IF_ERROR(CheckType(type));
  // A shape that the text is too short for takes no memory.
  Block block;
  if (type.count() <= std::ssize(text)) {
    TM_ASSIGN_OR_RETURN(block, budget.pool.Take(type.bytes()));
  }
  ElementReader elements(type, name, block.data(), null_is_nan && IsFloat(type.dtype));
  TM_RETURN_IF_ERROR(
      ReadJson(text, budget, [&](const JsonEvent& event) { return elements.Add(event); }).status());
  TM_RETURN_IF_ERROR(elements.Finish());
  return block;
}

absl::StatusOr<Block> ParseBase64(std::string_view text, const std::string& name,
                                  const JsonBudget& budget) {
  absl::StatusOr<Block> block;
  const auto decode = [&](const JsonEvent& event) {
    if (event.kind != JsonKind::kString)
      return Invalid(name, " is ", Quoted(text), ", expected Base64");
    return (block = DecodeBase64(event.text, name, budget)).status();
  };
  TM_RETURN_IF_ERROR(ReadJson(text, budget, decode).status());
  return block;
}

}  // namespace tensormill::http
