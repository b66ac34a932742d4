// Runs the firmware's plain C++ on the host, under sanitisers. Standard input is the serial line.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

extern "C" void setup();
extern "C" void loop();

namespace {
uint8_t eeprom[1024];
uint32_t time_us, period_us;
double true_s;
int line_budget;
bool wild;
}  // namespace

namespace board {
void begin(uint16_t) {}
void set_period(uint16_t set_clocks) { period_us = set_clocks * ADC_CLOCK_US; }
void wait_for_samples(SampleSet& set) {
  set.time_us = time_us += period_us;
  true_s += period_us * 1e-6;
  line_budget = 6;
  for (int i = 0; i <= CHANNELS; i++) {
    const double wave = sin(2 * M_PI * 60 * (true_s + i * 104e-6));
    const int rail = (wave > 0) == (int(true_s) % 2 || !i) ? ADC_MAX : 0;
    set.counts[i] = !wild ? lround(512 + 400 * wave) : int(true_s) % 3 ? rail : rand() % 1024;
  }
}
bool falling_behind() { return false; }
uint32_t now_us() { return time_us + period_us; }
void show_fault(bool) {}
int16_t receive() { return line_budget-- > 0 ? getchar() : -1; }
uint8_t room_to_send() { return 6; }
void send(uint8_t byte) { putchar(byte); }
bool eeprom_ready() { return true; }
uint8_t eeprom_read(uint16_t address) { return eeprom[address]; }
void eeprom_write(uint16_t address, uint8_t byte) { eeprom[address] = byte; }
}  // namespace board

// Arguments: the seconds to run, and "sine" or "wild".
int main(int, char** arguments) {
  wild = !strcmp(arguments[2], "wild");
  setup();
  while (true_s < atof(arguments[1])) loop();
}
