// TensorFlow Serving's predictions in JSON, where a tensor is nested lists with no stated type.
#pragma once

#include <memory>
#include <string_view>

#include "inference/tf_serving.pb.h"
#include "server/doors/http/exchange.h"
#include "server/doors/http/json_events.h"
#include "server/service/kserve/inference.h"

namespace tensormill::http {

struct Prediction {
  service::kserve::Inference::Reply reply;
  std::optional<int64_t> rows;  // if the request listed instances, and so the reply does
};

// The codec's Encode fills in `prediction`.
std::unique_ptr<service::Codec> DecodePredictJson(
    service::kserve::Inference inference, absl::StatusOr<tensorflow::serving::ModelSpec> spec,
    std::string_view body, const JsonBudget& budget, std::shared_ptr<Prediction> prediction);

// Takes long for large tensors.
Response ToResponse(Prediction prediction, BufferPool& pool);

}  // namespace tensormill::http
