// A TCP connection, with TLS or without.
#pragma once

#include <memory>
#include <utility>

#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/ssl/stream.hpp"

namespace tensormill::http {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

// Its lower-case names are those that Asio asks for.
// NOLINTBEGIN(readability-identifier-naming)
struct Stream {
  using executor_type = asio::io_context::executor_type;
  using Socket = asio::basic_stream_socket<asio::ip::tcp, executor_type>;

  executor_type get_executor() { return socket.get_executor(); }

  void async_read_some(asio::mutable_buffer buffer, auto&& done) {
    if (tls) return tls->async_read_some(buffer, std::forward<decltype(done)>(done));
    socket.async_read_some(buffer, std::forward<decltype(done)>(done));
  }

  void async_write_some(const auto& buffers, auto&& done) {
    if (tls) return tls->async_write_some(buffers, std::forward<decltype(done)>(done));
    socket.async_write_some(buffers, std::forward<decltype(done)>(done));
  }

  Socket socket;
  std::unique_ptr<asio::ssl::stream<Socket&>> tls;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace tensormill::http
