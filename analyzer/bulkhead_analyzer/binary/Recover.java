// Runs in Ghidra twice for a linked module: `prepare LAYOUT` before the analysis, and
// `report LAYOUT ANSWER` after it. LAYOUT has a number on each line: the end of the code, the end
// of the imports' stubs, and the functions that are known. recovered.py describes ANSWER.

import ghidra.app.script.GhidraScript;
import ghidra.program.model.address.Address;
import ghidra.program.model.listing.Instruction;
import ghidra.program.model.mem.Memory;
import ghidra.program.model.mem.MemoryBlock;
import ghidra.program.model.scalar.Scalar;
import ghidra.program.model.symbol.Reference;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;

public class Recover extends GhidraScript {
  private Address codeEnd;

  @Override
  public void run() throws Exception {
    String[] arguments = getScriptArgs();
    List<Address> layout = new ArrayList<>();
    for (String line : Files.readAllLines(Path.of(arguments[1])))
      layout.add(toAddr(Long.parseLong(line)));
    codeEnd = layout.get(0);
    if (arguments[0].equals("prepare"))
      prepare(layout.get(1), layout.subList(2, layout.size()));
    else
      Files.writeString(Path.of(arguments[2]), report());
  }

  private void prepare(Address stubsEnd, List<Address> functions) throws Exception {
    Memory memory = currentProgram.getMemory();
    memory.split(memory.getBlock(codeEnd), stubsEnd);
    for (MemoryBlock block : memory.getBlocks())
      block.setPermissions(true, false, block.contains(codeEnd));
    for (Address start : functions)
      disassemble(start);
    for (Address start : functions)
      createFunction(start, null);
  }

  private boolean isCode(long address) {
    return currentProgram.getMinAddress().getOffset() <= address && address < codeEnd.getOffset();
  }

  private String report() {
    List<List<Long>> references = new ArrayList<>();
    Set<Long> labels = new TreeSet<>();
    for (Instruction instruction : currentProgram.getListing().getInstructions(true)) {
      long start = instruction.getAddress().getOffset();
      Set<Long> values = new TreeSet<>();
      for (Reference reference : instruction.getReferencesFrom()) {
        long target = reference.getToAddress().getOffset();
        if (!reference.isMemoryReference() || !isCode(target))
          continue;
        if (reference.getReferenceType().isJump() && reference.getReferenceType().isComputed())
          labels.add(target);
      }
      // Ghidra also gives references to the later users of a value, so the operands decide.
      if (!instruction.getFlowType().isJump() && !instruction.getFlowType().isCall())
        for (int operand = 0; operand < instruction.getNumOperands(); operand++)
          for (Object part : instruction.getOpObjects(operand))
            if (part instanceof Scalar)
              values.add(((Scalar)part).getUnsignedValue());
            else if (part instanceof Address)
              values.add(((Address)part).getOffset());
      for (long value : values)
        if (isCode(start) && isCode(value))
          references.add(List.of(start, start + instruction.getLength(), value));
    }
    return "{\"references\": " + references + ", \"labels\": " + labels + "}";
  }
}
