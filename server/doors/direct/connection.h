// One direct caller. Its thread reads a request, runs it and writes the reply, one after another.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "kernels/core/mutex.h"
#include "server/doors/direct/prepared_request.h"
#include "server/doors/direct/socket.h"
#include "server/service/service.h"

namespace tensormill::direct {

class Connection final : public Caller {
 public:
  Connection(File socket, service::Service& service, Spinner& spinner);

  // Returns once the connection has ended.
  void Serve();
  // In place of that. It does not block.
  void Refuse(const absl::Status& cause);

  // These may be called from any thread.
  int descriptor() const { return socket_.descriptor(); }
  void Drain() override;
  bool CancelIfWritingSince(Clock::time_point then) override;
  // The request that runs now, and all later ones.
  void Cancel() { cancelled_ = true; }
  // The same, and no more is read or written.
  void Abort();

 private:
  struct Reply {
    absl::Status status;
    service::WireWriter body;
    uint16_t flags = 0;
  };
  // Each of these reads its frame to the end. An error ends the connection.
  using Handled = absl::StatusOr<Reply>;

  Handled Greet();
  Handled Handle(const RequestHeader& header);
  Handled Run(const RequestHeader& header);
  Handled Prepare(uint16_t number);
  Handled Attach(uint16_t number);
  Handled Detach(uint16_t number);
  Handled CheckHealth();
  template <typename Request, typename Response>
  Handled Call(absl::FunctionRef<absl::Status(const Request&, Response&)> method);

  absl::Status CheckHeader(const RequestHeader& header) const;
  absl::Status Parse(google::protobuf::MessageLite& message);
  absl::Status EndFrame();
  Handled Decline(absl::Status cause);
  absl::Status StillWanted() const { return origin_.deadline.CheckAfresh(); }
  void FindAttached(Request& request) const;
  Reply Submit(std::unique_ptr<service::Codec> codec, ReadBudget::Share share);
  // False if it was the last.
  bool Send(Handled handled);

  service::Service& service_;
  Admission& admission_;
  Socket socket_;
  const std::function<void()> notice_hangup_;
  service::Origin origin_;
  bool greeted_ = false;
  std::map<uint64_t, std::shared_ptr<Segment>> attached_;
  std::map<uint16_t, std::unique_ptr<PreparedRequest>> prepared_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> has_request_ = false;  // from a frame's end until its reply is written
  std::atomic<bool> aborted_ = false;

  Mutex mutex_;
  CondVar replied_;
  std::optional<Reply> reply_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::direct
