#pragma once

#include <future>
#include <memory>

#include "server/engine/admission/lane.h"

namespace tensormill {

// Holds a lane's slot for as long as it lives.
class Blocker {
 public:
  Blocker(Lane& lane, double predicted_seconds) {
    const auto started = std::make_shared<std::promise<void>>();
    lane.Submit({.predicted_seconds = predicted_seconds,
                 .run =
                     [started, released = release_.get_future().share()] {
                       started->set_value();
                       released.wait();
                     },
                 .then = [] {}},
                false);
    started->get_future().wait();
  }
  ~Blocker() { release_.set_value(); }

 private:
  std::promise<void> release_;
};

}  // namespace tensormill
