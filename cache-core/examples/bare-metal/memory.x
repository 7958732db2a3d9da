/* QEMU's mps2-an386 has more, but the example should fit a common Cortex-M4. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 512K
  RAM   : ORIGIN = 0x20000000, LENGTH = 192K
}
