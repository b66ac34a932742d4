// The meter's settings, and their two copies in EEPROM.
#pragma once
#include "board.h"
#include "crc.h"

struct __attribute__((packed)) ChannelSettings {
  float amps_per_volt;  // Negative for a CT that is on backwards.
  float phase_deg;      // How far the CT's signal leads the voltage adapter's.
  uint16_t uncertainty_bp;
  uint32_t calibrated_unix_s;
};

struct __attribute__((packed)) Settings {
  uint32_t meter_id;
  uint16_t set_clocks;  // ADC clocks from one set of samples to the next.
  uint8_t report_hz;
  float volts_per_volt;  // 0 until configured.
  ChannelSettings channels[CHANNELS];

  bool configured() const { return volts_per_volt > 0; }
  bool valid() const;
};

// Saving overwrites the older copy, so a power cut leaves the old settings or the new ones.
class SettingsStore {
 public:
  enum Progress : uint8_t { NOTHING_NEW, SAVED, FAILED };

  void load();
  const Settings& settings() const { return settings_; }
  bool busy() const { return busy_; }
  void begin_save(const Settings& settings);
  Progress continue_save();  // Never waits for the EEPROM.

 private:
  struct __attribute__((packed)) Copy {
    uint8_t version;
    uint8_t generation;
    Settings settings;
    uint32_t crc;
  };
  bool read(uint8_t slot);
  void adopt(uint8_t slot);

  Settings settings_;
  Copy copy_;
  uint8_t slot_, generation_, written_;
  bool busy_;
};
