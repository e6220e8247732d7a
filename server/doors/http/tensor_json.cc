#include "server/doors/http/tensor_json.h"

#include <charconv>
#include <cmath>
#include <string>
#include <utility>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "rapidjson/memorystream.h"
#include "server/doors/http/json.h"

namespace tensormill::http {
namespace {

template <typename Number>
bool ReadsWhole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

class ElementReader : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, ElementReader> {
 public:
  // With null `data`, the elements are only counted.
  ElementReader(const TensorType& type, std::byte* data) : type_(type), data_(data) {}

  bool Default() { return Refuse("is null or an object, expected a number"); }
  bool Bool(bool value) { return Add(value ? "1" : "0"); }
  bool RawNumber(const char* text, unsigned bytes, bool /*copy*/) { return Add({text, bytes}); }
  // Protobuf's JSON, and so the replies here, have some numbers as strings.
  bool String(const char* text, unsigned bytes, bool /*copy*/) { return Add({text, bytes}); }

  bool StartArray() {
    if (depth_ == std::max(type_.rank(), 1) || depth_ == leaf_depth_) return RefuseNesting();
    return ++depth_, true;
  }

  // The innermost lists may each hold several axes, as a flat list holds all.
  bool EndArray(unsigned length) {
    const int axis = --depth_;
    if (leaf_depth_ < 0) leaf_depth_ = axis + 1;
    if (leaf_depth_ == 1) return true;
    int64_t expected = type_.shape[axis];
    for (int i = axis + 1; axis + 1 == leaf_depth_ && i < type_.rank(); ++i)
      expected *= type_.shape[i];
    return length == expected || RefuseNesting();
  }

  absl::Status Finish() const {
    if (!status_.ok() || count_ == capacity_) return status_;
    return Invalid("data has ", count_, " numbers, expected ", capacity_, " for ", ToString(type_));
  }

 private:
  bool Refuse(const auto&... cause) {
    status_ = Invalid("data[", count_, "] ", cause...);
    return false;
  }

  bool RefuseNesting() {
    status_ = Invalid("data's lists are not nested as the shape ", ToString(type_.shape),
                      " is, expected that or a flat list");
    return false;
  }

  bool Add(std::string_view text) {
    if (leaf_depth_ < 0) leaf_depth_ = depth_;
    if (depth_ != leaf_depth_) return RefuseNesting();
    if (data_ != nullptr && count_ < capacity_ && !Store(text)) {
      return Refuse("is ", Quoted(text), ", expected ",
                    IsFloat(type_.dtype)
                        ? "a number in range"
                        : absl::StrCat("a whole number in [", IntegerMin(type_.dtype), ", ",
                                       IntegerMax(type_.dtype), "]"),
                    " for ", DTypeName(type_.dtype));
    }
    return ++count_, true;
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
  std::byte* const data_;
  const int64_t capacity_ = type_.count();
  int64_t count_ = 0;
  int depth_ = 0;
  int leaf_depth_ = -1;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Block> ParseElements(std::string_view text, const TensorType& type,
                                    BufferPool& pool) {
  // A shape that the text is too short for takes no memory.
  Block block;
  if (type.count() <= std::ssize(text)) {
    TM_ASSIGN_OR_RETURN(block, pool.Take(type.bytes()));
  }
  ElementReader elements(type, block.data());
  rapidjson::MemoryStream stream(text.data(), text.size());
  const rapidjson::ParseResult parsed =
      rapidjson::Reader().Parse<kJsonFlags | rapidjson::kParseStopWhenDoneFlag>(stream, elements);
  TM_RETURN_IF_ERROR(elements.Finish());
  if (parsed.IsError()) return Invalid("data is malformed, expected a list of numbers");
  return block;
}

}  // namespace tensormill::http
