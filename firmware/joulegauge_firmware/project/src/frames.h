// Frames on the serial line: a payload and its CRC-32, escaped and delimited as in SLIP.
#pragma once
#include "settings.h"

class FrameReader {
 public:
  // The payload's length when this byte ends a whole frame, and otherwise 0.
  uint8_t add(uint8_t byte);
  const uint8_t* payload() const { return bytes_; }

 private:
  uint8_t bytes_[2 + sizeof(Settings) + 4];
  uint8_t length_;
  bool escaped_, spoilt_;
  Crc crc_;
};

class FrameWriter {
 public:
  bool idle() const { return !payload_; }
  void begin(const void* payload, uint16_t length);  // The payload must last until idle().
  void send_what_fits();

 private:
  const uint8_t* payload_;
  uint16_t length_, sent_;
  bool opened_;
  Crc crc_;
};
