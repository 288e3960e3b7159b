/* A stand-in for libdaqhats.so.1, for the real Python wrapper to call. Tests steer it through
 * `stack`. Input c of board b carries 0.1 V at 10 (2b + c + 1) Hz. Its clock is ten times fast. */
#include <math.h>
#include <stdint.h>
#include <unistd.h>

enum { OK = 0, BAD_PARAMETER = -1, BUSY = -2, TIMEOUT = -3, UNAVAILABLE = -6, UNDEFINED = -10 };
enum { TRIGGERED = 4, RUNNING = 8, EXTTRIGGER = 8 };

struct board {
    int id, silent, overrun, open, scans, scanning, mask, options, buffer, position;
    int clock_role, clock_order, clock_polls, trigger_role, iepe[2], tc_type[4];
    double rate, sensitivity[2], temperature[4];
};
struct { int trigger_high, clock_writes; struct board boards[8]; } stack;
#define B (stack.boards[address])

struct info { uint8_t address; uint16_t id, version; char name[256]; };

int hat_list(uint16_t filter, struct info *list) {
    int count = 0;
    for (int address = 0; address < 8; address++) {
        if (!B.id || (filter && filter != B.id)) continue;
        if (list) list[count] = (struct info){address, B.id, 1, "HAT"};
        count++;
    }
    return count;
}

int mcc172_open(uint8_t address) { return B.silent ? UNDEFINED : (B.open++, OK); }
int mcc172_close(uint8_t address) { B.open -= B.open > 0; return OK; }
int mcc134_open(uint8_t address) { return mcc172_open(address); }
int mcc134_close(uint8_t address) { return mcc172_close(address); }

int mcc172_iepe_config_write(uint8_t address, uint8_t channel, uint8_t on) {
    B.iepe[channel] = on;
    return OK;
}

int mcc172_a_in_sensitivity_write(uint8_t address, uint8_t channel, double mv_per_unit) {
    B.sensitivity[channel] = mv_per_unit;
    return B.scanning ? BUSY : OK;
}

int mcc172_a_in_clock_config_write(uint8_t address, uint8_t role, double rate) {
    B.clock_role = role, B.clock_order = ++stack.clock_writes, B.clock_polls = 0;
    B.rate = 51200 / fmin(256, fmax(1, round(51200 / rate)));
    return B.scanning ? BUSY : OK;
}

int mcc172_a_in_clock_config_read(uint8_t address, uint8_t *role, double *rate, uint8_t *locked) {
    *role = B.clock_role, *locked = ++B.clock_polls > 2, *rate = *locked ? B.rate : 0;
    return OK;
}

int mcc172_trigger_config(uint8_t address, uint8_t role, uint8_t mode) {
    B.trigger_role = role;
    return OK;
}

int mcc172_a_in_scan_start(uint8_t address, uint8_t mask, uint32_t buffer, uint32_t options) {
    if (B.scanning) return BUSY;
    B.scanning = 1, B.scans++, B.overrun = 0, B.mask = mask, B.buffer = buffer, B.options = options;
    /* Boards that wait for no trigger start at different moments. */
    B.position = options & EXTTRIGGER ? 0 : 7 * address;
    return OK;
}

int mcc172_a_in_scan_channel_count(uint8_t address) { return (B.mask & 1) + (B.mask >> 1); }
int mcc172_a_in_scan_stop(uint8_t address) { return B.silent ? UNDEFINED : OK; }
int mcc172_a_in_scan_cleanup(uint8_t address) { B.scanning = 0; return OK; }

int mcc172_a_in_scan_status(uint8_t address, uint16_t *status, uint32_t *available) {
    int triggered = !(B.options & EXTTRIGGER) || stack.trigger_high;
    *status = (B.overrun ? B.overrun : RUNNING) | (triggered ? TRIGGERED : 0);
    *available = 0;
    return B.scanning ? OK : UNAVAILABLE;
}

int mcc172_a_in_scan_read(uint8_t address, uint16_t *status, int32_t count, double timeout,
                          double *data, uint32_t size, uint32_t *read) {
    usleep(1e5 * count / B.rate);
    if (mcc172_a_in_scan_status(address, status, read)) return UNAVAILABLE;
    if (B.silent || !(*status & TRIGGERED)) return TIMEOUT;
    if ((uint32_t)count * mcc172_a_in_scan_channel_count(address) > size) return BAD_PARAMETER;
    for (*read = 0; *read < (uint32_t)count; ++*read, B.position++)
        for (int channel = 0; channel < 2; channel++)
            if (B.mask >> channel & 1)
                *data++ = 100 / B.sensitivity[channel] *
                          sin(2 * M_PI * 10 * (2 * address + channel + 1) * B.position / B.rate);
    return OK;
}

int mcc134_tc_type_write(uint8_t address, uint8_t channel, uint8_t type) {
    B.tc_type[channel] = type;
    return OK;
}

int mcc134_t_in_read(uint8_t address, uint8_t channel, double *value) {
    *value = B.temperature[channel];
    return B.silent ? UNDEFINED : B.tc_type[channel] == 255 ? BAD_PARAMETER : OK;
}

/* The wrapper looks these up, and the agent never calls them. */
#define UNUSED(name) int name(void) { return UNDEFINED; }
UNUSED(mcc172_blink_led) UNUSED(mcc172_firmware_version) UNUSED(mcc172_serial)
UNUSED(mcc172_calibration_date) UNUSED(mcc172_calibration_coefficient_read)
UNUSED(mcc172_calibration_coefficient_write) UNUSED(mcc172_iepe_config_read)
UNUSED(mcc172_a_in_sensitivity_read) UNUSED(mcc172_a_in_scan_buffer_size)
UNUSED(mcc172_test_signals_read) UNUSED(mcc172_test_signals_write)
UNUSED(mcc134_serial) UNUSED(mcc134_calibration_date) UNUSED(mcc134_calibration_coefficient_read)
UNUSED(mcc134_calibration_coefficient_write) UNUSED(mcc134_tc_type_read)
UNUSED(mcc134_update_interval_write) UNUSED(mcc134_update_interval_read)
UNUSED(mcc134_a_in_read) UNUSED(mcc134_cjc_read)
