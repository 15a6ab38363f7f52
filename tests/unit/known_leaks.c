/* ONNX Runtime never frees what it learns about the CPU. LeakSanitizer looks this name up. */
const char *__lsan_default_suppressions(void)
{
    return "leak:cpuinfo_x86_linux_init\nleak:cpuinfo_arm_linux_init\n";
}
