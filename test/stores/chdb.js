// Runs each line of standard input as SQL on an embedded ClickHouse, whose folder is the argument.
// Each answer is a line of JSON: the result in the Native format as base64, or the error.
const { createInterface } = require("node:readline");
const { Session } = require("chdb");

async function serve() {
  const session = new Session(process.argv[2]);
  for await (const sql of createInterface({ input: process.stdin })) {
    try {
      const result = await session.queryAsync(sql, { format: "Native" });
      console.log(JSON.stringify({ native: Buffer.from(result.bytes()).toString("base64") }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message, code: error.clickhouseCode }));
    }
  }
  session.close();
}

serve();
