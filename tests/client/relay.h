// Stands between a client and a server's Unix socket, to lose a reply or a connection.
#pragma once

#include <atomic>
#include <string>
#include <thread>

namespace tensormill::client {

class Relay {
 public:
  enum class Kind : uint8_t {
    kUnix,
    kNoDescriptors,  // as socat
    kGrpcOnly,       // as a proxy, which is silent until it has the 24 bytes that start HTTP/2
    kTcp,
  };

  explicit Relay(const std::string& server_path, Kind kind = Kind::kUnix);
  ~Relay();

  std::string address() const;
  // The next reply that says it ran on the CPU is dropped, with its connection.
  void LoseNextReply() { armed_ = true; }
  int lost_replies() const { return lost_replies_; }
  // A connection ends, but the client learns of it only once it has sent something.
  void BreakSilently() { broken_ = true; }
  // How many connections have been made, and how much the client has sent on them.
  int connections() const { return connections_; }
  int64_t sent_bytes() const { return sent_bytes_; }
  int open_connections() const { return connections_ - closed_; }

 private:
  void Carry(int client, int server);

  const Kind kind_;
  const std::string path_;
  const int listener_;
  std::atomic<bool> armed_ = false;
  std::atomic<bool> broken_ = false;
  std::atomic<int> lost_replies_ = 0;
  std::atomic<int> connections_ = 0;
  std::atomic<int> closed_ = 0;
  std::atomic<int64_t> sent_bytes_ = 0;
  std::thread thread_;
};

}  // namespace tensormill::client
