// One inference, from a ModelInferRequest to its ModelInferResponse, in whatever form a door has
// those.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/service/kserve/models.h"
#include "server/service/kserve/regions.h"
#include "server/service/service.h"

namespace tensormill::service::kserve {

class Parameters;

class Inference {
 public:
  struct Reply {
    inference::ModelInferResponse message;  // without its raw_output_contents
    std::vector<Block> contents;            // one for each output; empty for one in shared memory
    bool wrote_state = false;

    // For what goes wrong after the run. A caller must not take that for a call that did nothing.
    absl::Status Lost(const absl::Status& cause) const;
  };

  Inference(Service& service, const Models& models, const Regions& regions, Peer peer);

  // For the door to fill in.
  inference::ModelInferRequest& message() { return message_; }
  // The model that the message names. From here on the codec has its label and its catalogue.
  absl::StatusOr<const Model*> FindModel(Codec& codec);
  // `raw` stands for the message's raw_input_contents. Sets the codec's timeout too.
  absl::StatusOr<Request> Decode(std::span<const InlineData> raw, Codec& codec);

  bool writes_state() const { return writes_state_; }

  // Gets the result once, a failure too. Encoding may itself fail, which changes its status.
  Reply Encode(Result& result, double seconds);

 private:
  void DecodeSettings(Parameters& parameters, Request& request, Codec& codec);
  absl::Status DecodeOutputs(Request& request);
  absl::Status NameOnnxOutputs(Request& request) const;
  absl::Status EncodeOutputs(Result& result, Reply& reply) const;

  Service& service_;
  const Models& models_;
  const Regions& regions_;
  const Peer peer_;
  inference::ModelInferRequest message_;
  std::optional<Model> model_;
  bool writes_state_ = false;
  std::vector<int64_t> class_counts_;  // for each output that was asked for; 0 leaves it as it is
};

}  // namespace tensormill::service::kserve
