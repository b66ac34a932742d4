// Sums in integers for every set, and scales and corrects phase once a half cycle.
#include "power.h"

#include <math.h>
#include <string.h>

namespace {
constexpr uint8_t SUBCOUNTS = 16;
constexpr float VOLTS_PER_SUBCOUNT = ADC_VOLTS_PER_COUNT / SUBCOUNTS;
constexpr int16_t MID_RAIL = 512;
constexpr int16_t MIN_SWING = 30 * SUBCOUNTS;  // Less than this is hum on an empty socket.
constexpr uint16_t SHORTEST_HALF_US = 5000;
// These two keep the sums within 32 bits: 24 sets of (512 + 64) * 16 squared.
constexpr uint16_t LONGEST_HALF_US = 11900;
constexpr float MAX_OFFSET = 64 * SUBCOUNTS;
constexpr uint8_t SETTLED_CYCLES = 8;
constexpr uint8_t SMOOTHING_CYCLES = 32;
constexpr uint8_t ALL_CLIPPED = (1 << CHANNELS) - 1;
constexpr float HALF_TURN = 3.14159265f;
}  // namespace

void PowerIntegrator::configure(const Settings& settings) {
  settings_ = &settings;
  period_us_ = settings.set_clocks * ADC_CLOCK_US;
  cycles_ = 0;
  first_half_us_ = 0;
  began_at_crossing_ = false;
}

int16_t PowerIntegrator::centred(const SampleSet& set, uint8_t input) const {
  return (int16_t(set.counts[input]) - MID_RAIL) * SUBCOUNTS - offsets_[input];
}

// A set stands for the time from its voltage sample to the next. Where the voltage crosses zero
// in that time, the set is shared between the two half cycles in proportion.
bool PowerIntegrator::add(const SampleSet& next, HalfCycle& done) {
  int16_t values[INPUTS];
  for (uint8_t i = 0; i < INPUTS; i++) {
    values[i] = centred(set_, i);
    if (next.counts[i] == 0 || next.counts[i] == ADC_MAX) faults_ |= i ? 1 << (i - 1) : ALL_CLIPPED;
  }
  const int16_t voltage = values[0], next_voltage = centred(next, 0);
  const uint32_t from_us = set_.time_us;
  if (next.time_us - from_us != period_us_) faults_ |= cycles_ ? OVERRUN : SETTLING;
  set_ = next;

  const uint32_t age_us = next.time_us - start_us_;
  if (positive_ ? voltage > MIN_SWING : voltage < -MIN_SWING) swung_ = true;
  const bool crossed = swung_ && age_us > SHORTEST_HALF_US && (next_voltage >= 0) != positive_;
  if (!crossed) {
    accumulate(values, values, next_voltage);
    if (age_us <= LONGEST_HALF_US) return false;
    finish(next.time_us, false, done);
  } else {
    const bool straddles = (voltage >= 0) == positive_;
    const int32_t before_256ths = straddles ? int32_t(voltage) * 256 / (voltage - next_voltage) : 0;
    int16_t shares[INPUTS];
    for (uint8_t i = 0; i < INPUTS; i++) shares[i] = (values[i] * before_256ths + 128) >> 8;
    accumulate(values, shares, next_voltage);
    finish(from_us + ((period_us_ * before_256ths) >> 8), true, done);
    for (uint8_t i = 0; i < INPUTS; i++) shares[i] = values[i] - shares[i];
    accumulate(values, shares, next_voltage);
    began_at_crossing_ = straddles;
  }
  positive_ = next_voltage >= 0;
  return true;
}

void PowerIntegrator::accumulate(const int16_t* values, const int16_t* shares, int16_t next_voltage) {
  for (uint8_t i = 0; i < INPUTS; i++) {
    Sums& sums = sums_[i];
    sums.plain += shares[i];
    sums.squared += int32_t(shares[i]) * values[i];
    if (i == 0) continue;
    sums.by_voltage += int32_t(shares[i]) * values[0];
    sums.by_next_voltage += int32_t(shares[i]) * next_voltage;
  }
}

void PowerIntegrator::finish(uint32_t end_us, bool crossed, HalfCycle& done) {
  memset(&done, 0, sizeof done);
  done.end_us = end_us;
  done.length_us = end_us - start_us_;
  done.faults = faults_;
  if (!settings_->configured()) done.faults |= NOT_CONFIGURED;
  if (!crossed) done.faults |= NO_MAINS;
  if (crossed && cycles_ < SETTLED_CYCLES) done.faults |= SETTLING;

  if (!(done.faults & (NO_MAINS | NOT_CONFIGURED | SETTLING))) {
    const float volts = settings_->volts_per_volt * VOLTS_PER_SUBCOUNT;
    done.volts_squared_us = sums_[0].squared * volts * volts * period_us_;
    for (uint8_t k = 0; k < CHANNELS; k++) {
      const float amps = settings_->channels[k].amps_per_volt * VOLTS_PER_SUBCOUNT;
      const float amp_us = amps * period_us_, microjoules = amp_us * volts;
      const float now = sums_[1 + k].by_voltage * microjoules;
      const float later = sums_[1 + k].by_next_voltage * microjoules;
      done.channels[k].real_uj = now * real_[k].voltage + later * real_[k].next_voltage;
      done.channels[k].reactive_uj = now * reactive_[k].voltage + later * reactive_[k].next_voltage;
      done.channels[k].amps_squared_us = sums_[1 + k].squared * amps * amp_us;
    }
  }

  if (crossed && began_at_crossing_ && !(faults_ & OVERRUN)) {
    follow_mains(done.length_us);
  } else {
    first_half_us_ = 0;
  }
  if (!crossed) cycles_ = 0;
  memset(sums_, 0, sizeof sums_);
  start_us_ = end_us;
  began_at_crossing_ = false;
  faults_ = 0;
  swung_ = false;
}

// Offsets move only on whole cycles. A half cycle's mean would make them swing with the signal.
void PowerIntegrator::follow_mains(uint32_t length_us) {
  if (!first_half_us_) {
    first_half_us_ = length_us;
    for (uint8_t i = 0; i < INPUTS; i++) cycle_sums_[i] = sums_[i].plain;
    if (cycles_) aim(next_to_aim_++ % CHANNELS);
    return;
  }
  const float whole_us = first_half_us_ + length_us;
  first_half_us_ = 0;
  if (cycles_ < SMOOTHING_CYCLES) cycles_++;
  const float gain = 1.0f / cycles_, per_set = period_us_ / whole_us;
  cycle_us_ += (whole_us - cycle_us_) * gain;
  for (uint8_t i = 0; i < INPUTS; i++) {
    const float mean = offsets_[i] + (cycle_sums_[i] + sums_[i].plain) * per_set;
    exact_offsets_[i] += (mean - exact_offsets_[i]) * gain;
    offsets_[i] = lround(fmin(fmax(exact_offsets_[i], -MAX_OFFSET), MAX_OFFSET));
  }
}

// Linear interpolation would lose 0.5% of the amplitude. These weights are exact for a sine.
void PowerIntegrator::aim(uint8_t channel) {
  const float radians_per_us = 2 * HALF_TURN / cycle_us_;
  const float step = radians_per_us * period_us_;
  const float angle = radians_per_us * (1 + channel) * CONVERSION_CLOCKS * ADC_CLOCK_US +
                      settings_->channels[channel].phase_deg * (HALF_TURN / 180);
  const float scale = 1 / sin(step);
  real_[channel] = {float(sin(step - angle) * scale), float(sin(angle) * scale)};
  reactive_[channel] = {float(cos(step - angle) * scale), float(-cos(angle) * scale)};
}
