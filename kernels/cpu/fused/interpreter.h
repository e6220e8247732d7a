// Runs a Formula a piece at a time. Each instruction is one vector loop over a piece, which stays
// in the first-level cache until the next has read it.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"

namespace tensormill::cpu {

// For one thread, on its stack.
class Interpreter {
 public:
  Interpreter(const Formula& formula, const void* const* leaves);

  // Writes the results at positions [first, first + count). `produced` has the producer's elements
  // there, if there is a producer.
  void Run(int64_t first, int64_t count, const char* produced, char* out);
  // The same for a list of positions.
  void RunAt(const int64_t* positions, int64_t count, const char* produced, char* out);

 private:
  static constexpr int64_t kPieceBytes = 2048;

  // What a leaf's buffer holds.
  struct Packed {
    int64_t offset = 0;  // of the box's first element
    int axis = -1;       // the box's outermost, or none if it holds several boxes
    int64_t count = 0;
  };

  // Memory that is walked in order.
  struct Stream {
    const char* data;  // at the piece's start
    int64_t element_bytes;
  };

  void ChooseRows(int64_t first, int64_t count, char* out);
  void FetchAhead(int64_t begin, int64_t end) const;
  int64_t PieceLength(int64_t first, int64_t count) const;
  const char* ReadLeaf(int leaf, int64_t first, int64_t count);
  void Compute(int64_t count, char* out);
  void Execute(const Formula::Instruction& instruction, DType type, int64_t count, char* out);
  void ScaleAndShift(const Formula::Instruction& scale, const Formula::Instruction& shift,
                     int64_t count, char* out);
  const char* OperandAs(const Formula::Instruction& instruction, int operand, DType type,
                        int64_t count);

  const Formula& formula_;
  const char* leaves_[Formula::kMaxLeaves];
  int64_t piece_ = kPieceBytes;  // in elements
  const char* values_[Formula::kMaxValues] = {};
  int64_t share_;                                // of a piece, for each instruction
  bool scales_[Formula::kMaxInstructions] = {};  // together with the next instruction
  bool chooses_rows_;  // it is one Where, whose condition is the same all along long rows
  Stream streams_[Formula::kMaxLeaves + 1];
  int stream_count_ = 0;
  Packed packed_[Formula::kMaxLeaves];
  // The spare line keeps a load from seeming to follow a store to another buffer.
  alignas(64) char buffers_[Formula::kMaxValues][kPieceBytes + 64];
  alignas(64) char converted_[3][kPieceBytes + 64];
};

}  // namespace tensormill::cpu
