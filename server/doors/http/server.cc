#include "server/doors/http/server.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "boost/asio/executor_work_guard.hpp"
#include "boost/asio/ssl/context.hpp"
#include "kernels/core/mutex.h"
#include "kernels/core/status_macros.h"
#include "server/doors/http/connection.h"

namespace tensormill::http {
namespace {

absl::StatusOr<asio::ssl::context> MakeTlsContext(const access::Tls& tls) try {
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.native_handle(), SSL_OP_NO_RENEGOTIATION);
  context.use_certificate_chain(asio::buffer(tls.cert));
  context.use_private_key(asio::buffer(tls.key), asio::ssl::context::pem);
  if (!tls.ca.empty()) {
    context.add_certificate_authority(asio::buffer(tls.ca));
    context.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    // Without one, OpenSSL fails each verified caller that resumes its session.
    constexpr unsigned char kContext[] = "tensormill";
    SSL_CTX_set_session_id_context(context.native_handle(), kContext, sizeof(kContext));
  }
  return context;
} catch (const boost::system::system_error& error) {
  return Invalid("the TLS files cannot serve HTTP: ", error.what());
}

class AsioServer final : public Server {
 public:
  AsioServer(service::Service& service, std::unique_ptr<Handler> handler, const Options& options,
             std::optional<asio::ssl::context> tls)
      : service_(service),
        handler_(std::move(handler)),
        max_connections_(options.max_connections),
        tls_(std::move(tls)),
        loops_(options.threads) {}

  ~AsioServer() override { Close(); }

  void Adopt(int descriptor) override {
    Stream::Socket socket(loops_[adopted_++ % loops_.size()].context.get_executor());
    try {
      socket.assign(asio::ip::tcp::v6(), descriptor);  // only its being TCP matters
    } catch (const boost::system::system_error&) {     // the kernel cannot watch one more
      return static_cast<void>(close(descriptor));
    }
    MakeRoom();
    // A connection's memory is freed when it ends, and not with the last weak pointer.
    const std::shared_ptr<Connection> connection(
        new Connection(std::move(socket), tls_ ? &*tls_ : nullptr, service_, *handler_));
    connection->Post(&Connection::Start);
    const MutexLock lock(mutex_);
    connections_.push_back(connection);
  }

  void Tick() override {
    for (const std::shared_ptr<Connection>& connection : Open()) {
      if (connection->needs_ticks()) connection->Post(&Connection::Tick);
    }
  }

  void Close() override {
    for (const auto& connection : Open()) connection->Post(&Connection::Abort);
    // The engine and the handler's threads hold a connection until they have answered.
    while (!Open().empty()) {
      service_.engine().Maintain();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    for (Loop& loop : loops_) {
      loop.work.reset();
      if (loop.thread.joinable()) loop.thread.join();
    }
    handler_.reset();  // one of its threads may still be destroying a connection
  }

 private:
  struct Loop {
    ~Loop() { work.reset(); }

    asio::io_context context{1};
    // The first socket makes Asio open its own descriptors, which might not be had later.
    Stream::Socket first{context.get_executor()};
    asio::executor_work_guard<Stream::executor_type> work{context.get_executor()};
    std::jthread thread{[this] { context.run(); }};
  };

  std::vector<std::shared_ptr<Connection>> Open() {
    std::vector<std::shared_ptr<Connection>> open;
    const MutexLock lock(mutex_);
    std::erase_if(connections_, [&](const std::weak_ptr<Connection>& weak) {
      if (open.emplace_back(weak.lock()) != nullptr) return false;
      open.pop_back();
      return true;
    });
    return open;
  }

  // Admission bounds those that have a request.
  void MakeRoom() {
    if (const MutexLock lock(mutex_); connections_.size() < max_connections_) return;
    const std::vector<std::shared_ptr<Connection>> open = Open();
    if (open.size() < max_connections_) return;
    (*std::ranges::min_element(open, {}, &Connection::waiting_since))->Evict();
  }

  service::Service& service_;
  std::unique_ptr<Handler> handler_;
  const size_t max_connections_;
  std::optional<asio::ssl::context> tls_;
  std::deque<Loop> loops_;
  std::atomic<size_t> adopted_ = 0;
  Mutex mutex_;
  std::vector<std::weak_ptr<Connection>> connections_ TM_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Open(service::Service& service,
                                                     std::unique_ptr<Handler> handler,
                                                     const Options& options) try {
  std::optional<asio::ssl::context> tls;
  if (!options.tls.cert.empty()) {
    TM_ASSIGN_OR_RETURN(tls, MakeTlsContext(options.tls));
  }
  return std::make_unique<AsioServer>(service, std::move(handler), options, std::move(tls));
} catch (const boost::system::system_error& error) {
  return absl::UnavailableError(absl::StrCat("HTTP cannot be served: ", error.what()));
}

}  // namespace tensormill::http
