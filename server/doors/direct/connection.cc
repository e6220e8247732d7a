#include "server/doors/direct/connection.h"

#include <sys/socket.h>

#include <string>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/service/inflate.h"
#include "server/service/run_codec.h"

namespace tensormill::direct {
namespace {

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

absl::Status CheckNumber(const RequestHeader& header, int most) {
  if (header.number >= std::min(most, 1) && header.number <= most) return absl::OkStatus();
  return Invalid("the frame's number is ", header.number, ", expected ", most > 0 ? "1 to " : "",
                 most);
}

absl::Status CheckBodyBytes(const RequestHeader& header, int64_t most) {
  if (header.body_bytes <= most) return absl::OkStatus();
  return Invalid("the frame's body has ", header.body_bytes, " bytes, expected at most ", most);
}

}  // namespace

Connection::Connection(File socket, service::Service& service, Spinner& spinner)
    : service_(service),
      admission_(service.engine().admission()),
      socket_(std::move(socket), admission_, spinner),
      notice_hangup_([this] {
        if (socket_.HasHungUp()) Cancel();
      }),
      origin_{.peer = ReadPeer(descriptor()),
              .deadline = {.cancelled = &cancelled_, .refresh = &notice_hangup_},
              .thread = CallerThread::kOwn,
              .door = "direct"} {}

void Connection::Serve() {
  for (bool open = Send(Greet()); open;) {
    has_request_ = false;
    if (const auto header = draining_ ? std::nullopt : socket_.ReadHeader()) {
      open = Send(Handle(*header));
    } else if (!socket_.status().ok()) {
      open = Send(socket_.status());
    } else {
      if (draining_) Send(Reply{Stopping(), {}, ReplyHeader::kClosing});
      open = false;
    }
  }
  Abort();
}

void Connection::Refuse(const absl::Status& cause) { Send(cause); }

// Shutting down the reading side wakes the thread. It would also hide a caller's wish to cancel, so
// a connection that has a request is left to notice by itself.
void Connection::Drain() {
  if (!draining_.exchange(true) && !has_request_) shutdown(descriptor(), SHUT_RD);
}

bool Connection::CancelIfWritingSince(Clock::time_point then) {
  if (aborted_ || !socket_.IsWritingSince(then)) return false;
  Abort();
  return true;
}

void Connection::Abort() {
  cancelled_ = aborted_ = true;
  shutdown(descriptor(), SHUT_RDWR);
}

bool Connection::Send(Handled handled) {
  if (!handled.ok()) {
    const absl::Status cause = draining_ ? Stopping() : handled.status();
    service_.RecordRefusal(cause, {.arrival = socket_.arrival(), .door = origin_.door});
    handled = Reply{cause, {}, ReplyHeader::kClosing};
  }
  Reply& reply = *handled;
  if (!reply.status.ok()) {
    reply.body = {};
    reply.body.AppendBytes({reply.status.message().data(), reply.status.message().size()});
  }
  const ReplyHeader header{.code = static_cast<uint16_t>(reply.status.raw_code()),
                           .flags = reply.flags};
  return socket_.Write(std::exchange(greeted_, true) ? "" : kGreeting, header,
                       std::move(reply.body)) &&
         (header.flags & ReplyHeader::kClosing) == 0;
}

Connection::Handled Connection::Greet() {
  constexpr int64_t kMaxTokenBytes = 64 << 10;
  RequestHeader header{};
  if (!socket_.ReadGreeting()) {
    TM_RETURN_IF_ERROR(socket_.status());
    return Invalid("the connection begins with neither ", std::string(kGreeting), " nor HTTP/2");
  }
  const bool passes_descriptors = socket_.TakeDescriptor().has_value();
  if (!socket_.ReadHeaderInTime(header)) return socket_.status();
  if (header.kind != Kind::kHello) {
    return Invalid("the first frame's kind is ", static_cast<int>(header.kind), ", expected HELLO");
  }
  if (header.number != kProtocolVersion) {
    return absl::UnimplementedError(
        absl::StrCat("the protocol's version is ", header.number, ", expected ", kProtocolVersion));
  }
  TM_RETURN_IF_ERROR(CheckBodyBytes(header, kMaxTokenBytes));
  std::string token(header.body_bytes, '\0');
  socket_.ReadBody(token.data(), header.body_bytes);
  TM_RETURN_IF_ERROR(EndFrame());
  const std::string authorization = "Bearer " + token;
  TM_RETURN_IF_ERROR(service_.Authenticate(
      token.empty() ? std::nullopt : std::optional<std::string_view>(authorization)));
  v1::GetServerInfoResponse info;
  TM_RETURN_IF_ERROR(service_.GetServerInfo({}, origin_.peer, info));
  Reply reply{.flags = passes_descriptors ? ReplyHeader::kDescriptors : uint16_t{0}};
  reply.body.AppendFields(info);
  return reply;
}

absl::Status Connection::CheckHeader(const RequestHeader& header) const {
  constexpr int kMaxQueryBytes = 64 << 10;
  switch (header.kind) {
    case Kind::kRun:
    case Kind::kRunPrepared:
      TM_RETURN_IF_ERROR(CheckNumber(header, header.kind == Kind::kRun ? 0 : kMaxPrepared));
      if (header.body_bytes <= admission_.options().max_message_bytes) return absl::OkStatus();
      return service::PastMessageLimit(absl::StrCat(header.body_bytes),
                                       admission_.options().max_message_bytes);
    case Kind::kPrepare:
      TM_RETURN_IF_ERROR(CheckNumber(header, kMaxPrepared));
      return CheckBodyBytes(header, kMaxPreparedBytes);
    case Kind::kAttach:
    case Kind::kDetach:
      TM_RETURN_IF_ERROR(CheckNumber(header, kMaxAttached));
      return CheckBodyBytes(header, 0);
    case Kind::kGetServerInfo:
    case Kind::kListResidents:
    case Kind::kDeleteResident:
    case Kind::kCheckHealth:
    case Kind::kReload:
    case Kind::kStatSegments:
      TM_RETURN_IF_ERROR(CheckNumber(header, 0));
      return CheckBodyBytes(header, header.kind == Kind::kCheckHealth ? 0 : kMaxQueryBytes);
    case Kind::kNone:
    case Kind::kHello:
      break;
  }
  return Invalid("the frame's kind is ", static_cast<int>(header.kind), ", expected ",
                 static_cast<int>(Kind::kRun), " to ", static_cast<int>(Kind::kStatSegments));
}

Connection::Handled Connection::Handle(const RequestHeader& header) {
  TM_RETURN_IF_ERROR(CheckHeader(header));
  const auto still_wanted = [this] { return StillWanted(); };
  switch (header.kind) {
    case Kind::kPrepare:
      return Prepare(header.number);
    case Kind::kAttach:
      return Attach(header.number);
    case Kind::kDetach:
      return Detach(header.number);
    case Kind::kCheckHealth:
      return CheckHealth();
    case Kind::kGetServerInfo:
      return Call<v1::GetServerInfoRequest, v1::GetServerInfoResponse>(
          [&](const auto& request, auto& reply) {
            return service_.GetServerInfo(request, origin_.peer, reply);
          });
    case Kind::kListResidents:
      return Call<v1::ListResidentsRequest, v1::ListResidentsResponse>(
          [&](const auto& request, auto& reply) {
            return service_.ListResidents(request, still_wanted, reply);
          });
    case Kind::kDeleteResident:
      return Call<v1::DeleteResidentRequest, v1::DeleteResidentResponse>(
          [&](const auto& request, auto& /*reply*/) {
            return service_.DeleteResident(request, still_wanted);
          });
    case Kind::kReload:
      return Call<v1::ReloadRequest, v1::ReloadResponse>([&](const auto& request, auto& reply) {
        // A server that stops does not wait for a load.
        const auto unless_draining = [this] { return draining_ ? Stopping() : StillWanted(); };
        return service_.Reload(request, unless_draining, reply);
      });
    case Kind::kStatSegments:
      return Call<v1::StatSegmentsRequest, v1::StatSegmentsResponse>(
          [&](const auto& request, auto& reply) {
            return service_.StatSegments(request, origin_.peer, reply);
          });
    default:
      return Run(header);
  }
}

absl::Status Connection::EndFrame() {
  TM_RETURN_IF_ERROR(socket_.EndFrame());
  has_request_ = true;
  return draining_ ? Stopping() : absl::OkStatus();
}

absl::Status Connection::Parse(google::protobuf::MessageLite& message) {
  const bool parsed = message.ParseFromZeroCopyStream(&socket_);
  TM_RETURN_IF_ERROR(EndFrame());
  return parsed ? absl::OkStatus()
                : Invalid("the message is malformed, expected a ", message.GetTypeName());
}

// Fails a request, and leaves the connection open.
Connection::Handled Connection::Decline(absl::Status cause) {
  TM_RETURN_IF_ERROR(EndFrame());
  service_.RecordRefusal(cause, {.arrival = socket_.arrival(), .door = origin_.door});
  return Reply{std::move(cause)};
}

template <typename Request, typename Response>
Connection::Handled Connection::Call(
    absl::FunctionRef<absl::Status(const Request&, Response&)> method) {
  Request request;
  TM_RETURN_IF_ERROR(Parse(request));
  Response response;
  Reply reply{method(request, response)};
  reply.body.AppendFields(response);
  return reply;
}

Connection::Handled Connection::CheckHealth() {
  TM_RETURN_IF_ERROR(EndFrame());
  Reply reply;
  const char ready = service_.ready ? 1 : 0;
  reply.body.AppendBytes({&ready, 1});
  return reply;
}

Connection::Handled Connection::Prepare(uint16_t number) {
  prepared_.erase(number);
  v1::RunRequest message;
  TM_RETURN_IF_ERROR(Parse(message));
  auto prepared = PreparedRequest::Make(service_, message);
  if (!prepared.ok()) return Decline(prepared.status());
  prepared_[number] = *std::move(prepared);
  return Reply();
}

Connection::Handled Connection::Attach(uint16_t number) {
  attached_.erase(number);
  const std::optional<File> file = socket_.TakeDescriptor();
  TM_RETURN_IF_ERROR(EndFrame());
  if (!file) return Invalid("an ATTACH came with no descriptor, expected one in SCM_RIGHTS");
  if (!file->is_open())
    return Reply{absl::ResourceExhaustedError("the server is at its limit of open files")};
  auto segment = service_.engine().stores().shared_memory.Attach(*file, *origin_.peer.user);
  if (absl::IsResourceExhausted(segment.status())) return Reply{segment.status()};
  TM_ASSIGN_OR_RETURN(attached_[number], std::move(segment));
  return Reply();
}

Connection::Handled Connection::Detach(uint16_t number) {
  TM_RETURN_IF_ERROR(EndFrame());
  attached_.erase(number);
  return Reply();
}

Connection::Handled Connection::Run(const RequestHeader& header) {
  const auto prepared = prepared_.find(header.number);
  if (header.kind == Kind::kRunPrepared && prepared == prepared_.end()) {
    return Decline(
        absl::NotFoundError(absl::StrCat("request ", header.number, " has not been prepared")));
  }
  ReadBudget::Share share;
  if (header.body_bytes >= admission_.options().large_message_bytes) {
    auto acquired = admission_.read_budget().Acquire(
        header.body_bytes, [this] { return draining_ ? Stopping() : StillWanted(); });
    socket_.RestartReadTimeout();
    if (!acquired.ok()) return Decline(acquired.status());
    share = *std::move(acquired);
  }
  std::unique_ptr<service::Codec> codec =
      header.kind == Kind::kRun
          ? service::DecodeRun(service_, {socket_, static_cast<int>(header.body_bytes)})
          : prepared->second->Fill(socket_);
  TM_RETURN_IF_ERROR(socket_.status());
  if (codec->malformed) return codec->request.status();
  TM_RETURN_IF_ERROR(EndFrame());
  if (codec->request.ok()) FindAttached(*codec->request);
  return Submit(std::move(codec), std::move(share));
}

void Connection::FindAttached(Request& request) const {
  const auto find = [this](auto& place) {
    auto* view = std::get_if<SharedView>(&place);
    if (view == nullptr) return;
    if (const auto found = attached_.find(view->attached); found != attached_.end())
      view->segment = found->second;
  };
  for (Input& input : request.inputs) find(input.source);
  for (Output& output : request.outputs) find(output.destination);
}

Connection::Reply Connection::Submit(std::unique_ptr<service::Codec> codec,
                                     ReadBudget::Share share) {
  const bool large = share != nullptr;
  origin_.arrival = socket_.arrival();
  origin_.read_start = socket_.read_start();
  service_.Submit(
      std::move(codec), origin_, [&](int64_t /*reply_bytes*/) { share.reset(); },
      [this](const absl::Status& status, service::WireWriter body) {
        const MutexLock lock(mutex_);
        reply_.emplace(Reply{status, std::move(body)});
        replied_.NotifyOne();
      });
  const MutexLock lock(mutex_);
  while (!reply_) replied_.Wait(mutex_);
  if (large) admission_.read_budget().Reconsider();
  return *std::exchange(reply_, std::nullopt);
}

}  // namespace tensormill::direct
