// Starts `qcc lsp` for rule files, and restarts it when a setting changes.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;
let pendingRestart = Promise.resolve();

function createClient(fileEvents) {
  const settings = workspace.getConfiguration("qcc");
  const ruleFlags = settings.get("rules").flatMap((path) => ["--rules", path]);
  return new LanguageClient(
    "qcc",
    "qcc",
    { command: settings.get("path"), args: ["lsp", ...ruleFlags] },
    {
      documentSelector: [
        { language: "qrule", scheme: "file" },
        { language: "qrule", scheme: "untitled" },
      ],
      synchronize: { fileEvents },
    },
  );
}

async function stopClient() {
  if (client?.isRunning()) await client.dispose();
}

function restartClient(fileEvents) {
  pendingRestart = pendingRestart
    .then(stopClient)
    .then(() => (client = createClient(fileEvents)).start())
    .catch(console.error); // the client has already notified the user
}

function activate(context) {
  const fileEvents = workspace.createFileSystemWatcher("**/*.{qrule,lua}");
  const settingsListener = workspace.onDidChangeConfiguration((event) => {
    if (event.affectsConfiguration("qcc")) restartClient(fileEvents);
  });
  context.subscriptions.push(fileEvents, settingsListener);
  restartClient(fileEvents);
}

function deactivate() {
  return pendingRestart.then(stopClient);
}

module.exports = { activate, deactivate };
