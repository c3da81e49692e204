// The byte at address a of a memory holds byte a % 8 of the key, least significant first. patterns.py does the same.
// `memory` is aligned, so all but the bytes at the two ends of a range are handled as whole words.

typedef unsigned long long u64;

__device__ inline u64 first_word() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 word_stride() { return (u64)gridDim.x * blockDim.x; }
__device__ inline unsigned char key_byte(u64 key, u64 address) { return (unsigned char)(key >> (address % 8 * 8)); }
__device__ inline bool is_whole(u64 word, u64 begin, u64 end) { return word * 8 >= begin && word * 8 + 8 <= end; }

extern "C" __global__ void write_pattern(unsigned char* memory, u64 begin, u64 end, u64 key) {
    for (u64 word = begin / 8 + first_word(); word * 8 < end; word += word_stride()) {
        if (is_whole(word, begin, end)) {
            ((u64*)memory)[word] = key;
            continue;
        }
        for (u64 address = word * 8; address < word * 8 + 8; ++address) {
            if (address >= begin && address < end) memory[address] = key_byte(key, address);
        }
    }
}

// Lowers findings[slot] to 256 x the first wrong address + the byte that is there.
extern "C" __global__ void check_pattern(const unsigned char* memory, u64 begin, u64 end, u64 key, u64* findings,
                                         u64 slot) {
    for (u64 word = begin / 8 + first_word(); word * 8 < end; word += word_stride()) {
        if (is_whole(word, begin, end) && ((const u64*)memory)[word] == key) continue;
        for (u64 address = word * 8; address < word * 8 + 8; ++address) {
            if (address < begin || address >= end) continue;
            const unsigned char found = memory[address];
            if (found != key_byte(key, address)) {
                atomicMin(findings + slot, address << 8 | found);
                return;
            }
        }
    }
}
