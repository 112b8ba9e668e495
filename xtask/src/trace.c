// Preloaded into a program, this logs which of its functions run. x86-64 only.
//
// It reads their addresses from the file ADDRESSES and puts a breakpoint on each. At the first hit
// it appends the address to the file HITS, and takes the breakpoint out.
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define LARGEST_PROGRAM (256 << 20)
#define PAGE 4096
#define BREAKPOINT 0xcc

static unsigned char *base, *original;
static int hits;

// The program itself comes first.
static int find_base(struct dl_phdr_info *object, size_t size, void *unused) {
    base = (unsigned char *)object->dlpi_addr;
    return 1;
}

static void on_breakpoint(int signal, siginfo_t *info, void *context) {
    size_t address = --((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - (size_t)base;
    base[address] = original[address];
    if (write(hits, &address, sizeof address) < 0) abort();
}

__attribute__((constructor)) static void start(void) {
    FILE *addresses = fopen(getenv("ADDRESSES"), "r");
    hits = open(getenv("HITS"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    original = calloc(1, LARGEST_PROGRAM);
    unsetenv("LD_PRELOAD");
    dl_iterate_phdr(find_base, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO}, NULL);
    for (size_t address; fscanf(addresses, "%zx", &address) == 1;) {
        if (base[address] == BREAKPOINT) continue;
        mprotect(base + address / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
        original[address] = base[address];
        base[address] = BREAKPOINT;
    }
}
