// A request that was decoded once, with blanks for what changes from call to call.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/doors/direct/socket.h"
#include "server/service/service.h"

namespace tensormill::direct {

// For one call at a time. After a reload it is decoded anew.
class PreparedRequest {
 public:
  PreparedRequest(service::Service& service, std::string original)
      : service_(service), original_(std::move(original)) {}

  static absl::StatusOr<std::unique_ptr<PreparedRequest>> Make(service::Service& service,
                                                               const v1::RunRequest& message);

  // Fills the blanks from the body of a RUN_PREPARED. This must outlive the codec's reply.
  std::unique_ptr<service::Codec> Fill(Socket& body);

 private:
  class FilledCodec;
  struct BlankView {
    bool is_output;
    size_t index;
  };

  absl::Status Decode(const std::shared_ptr<const service::Catalogue>& catalogue,
                      std::string_view& op);
  absl::Status FindBlanks(const Request& request, size_t view_count,
                          const std::vector<InlineData>& placeholders);
  absl::Status FillBlanks(Socket& body, Request& request) const;
  service::WireWriter Encode(Result& result);

  service::Service& service_;
  const std::string original_;  // the RunRequest

  // What Decode made of it. The request and the label last only as long as the catalogue.
  std::weak_ptr<const service::Catalogue> catalogue_;
  v1::RunRequest message_;
  std::shared_ptr<const Request> request_;
  std::string_view op_;
  std::vector<BlankView> blank_views_;  // these two in the order of the body
  std::vector<size_t> blank_inputs_;
  int64_t body_bytes_ = 0;
  std::shared_ptr<void> reservation_;

  // Kept from the last reply.
  std::vector<TensorType> output_types_;
  std::string encoded_outputs_;
  v1::RunResponse details_;
};

}  // namespace tensormill::direct
