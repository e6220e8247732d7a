// A prediction's outputs as nested lists.
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <utility>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "server/doors/http/predict_json.h"
#include "server/service/kserve/datatypes.h"

namespace tensormill::http {
namespace {

class PredictionWriter {
 public:
  PredictionWriter(const Prediction& prediction, service::GrowingBlock& json)
      : prediction_(prediction), json_(json) {}

  absl::Status Write() {
    for (const inference::InferTensor& tensor : prediction_.reply.message.outputs()) {
      TM_ASSIGN_OR_RETURN(const DType dtype, service::kserve::FromDatatypeName(tensor.datatype()));
      Dims shape(tensor.shape().begin() + (prediction_.rows ? 1 : 0), tensor.shape().end());
      outputs_.push_back({JsonString(tensor.name()) + ":", dtype, std::move(shape),
                          prediction_.reply.contents[outputs_.size()].data()});
    }
    Add(prediction_.rows ? R"({"predictions":[)" : R"({"outputs":)");
    for (int64_t row = 0; row < prediction_.rows.value_or(1) && status_.ok(); ++row) {
      if (row > 0) Add(",");
      AddOutputs();
    }
    Add(prediction_.rows ? "]}\n" : "}\n");
    return status_;
  }

 private:
  struct Cursor {
    std::string key;
    DType dtype;
    Dims shape;  // of a row, if there are rows
    const std::byte* next;
  };

  void Add(std::string_view text) {
    if (status_.ok()) status_ = json_.Append(text);
  }

  // An only output stands without its name.
  void AddOutputs() {
    if (outputs_.size() == 1) return AddLists(outputs_.front(), 0);
    Add("{");
    for (Cursor& output : outputs_) {
      if (&output != outputs_.data()) Add(",");
      Add(output.key);
      AddLists(output, 0);
    }
    Add("}");
  }

  void AddLists(Cursor& output, size_t axis) {
    if (axis == output.shape.size()) {
      AddElement(output.dtype, output.next);
      output.next += ElementBytes(output.dtype);
      return;
    }
    Add("[");
    for (int64_t i = 0; i < output.shape[axis] && status_.ok(); ++i) {
      if (i > 0) Add(",");
      AddLists(output, axis + 1);
    }
    Add("]");
  }

  // Callers tell the type from the text, so a float always looks like one.
  void AddElement(DType dtype, const std::byte* element) {
    std::array<char, 32> digits;
    const auto text = [&](auto number) {
      return std::string_view(digits.begin(),
                              std::to_chars(digits.begin(), digits.end(), number).ptr);
    };
    if (dtype == DType::kBool) return Add(*element != std::byte{0} ? "true" : "false");
    if (!IsFloat(dtype)) {
      return Add(IsSigned(dtype) ? text(LoadAs<int64_t>(dtype, element, 0))
                                 : text(LoadAs<uint64_t>(dtype, element, 0)));
    }
    const auto real = LoadAs<double>(dtype, element, 0);
    if (std::isnan(real)) return Add("NaN");
    if (std::isinf(real)) return Add(real > 0 ? "Infinity" : "-Infinity");
    const std::string_view number =
        dtype == DType::kFloat64 || NeedsAllDigits(static_cast<float>(real))
            ? text(real)
            : text(static_cast<float>(real));
    Add(number);
    if (number.find_first_of(".e") == std::string_view::npos) Add(".0");
  }

  const Prediction& prediction_;
  service::GrowingBlock& json_;
  std::vector<Cursor> outputs_;
  absl::Status status_;
};

}  // namespace

Response ToResponse(Prediction prediction, BufferPool& pool) {
  service::GrowingBlock json(pool, INT64_MAX);
  const absl::Status status = prediction.reply.Lost(PredictionWriter(prediction, json).Write());
  prediction = {};  // the caller's next request must find its memory free
  if (!status.ok()) return Failure(status);
  const int64_t bytes = std::ssize(json.view());
  Response response;
  response.body.AppendTensor(std::move(json).Release(), DType::kUInt8, bytes,
                             ReplyBody::Form::kBytes);
  return response;
}

}  // namespace tensormill::http
